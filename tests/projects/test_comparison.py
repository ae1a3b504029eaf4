import itertools
import json
from concurrent.futures import Future
from pathlib import Path

import pytest
from mmengine.config import Config

from mmdino import zoo
from tests.runs import watch_steps
from tests.support import make_batch

PROJECT = "comparison"


def test_every_arm_has_the_same_backbone_and_images_and_a_finite_loss(load):
    arms, preset = load("arms"), zoo.load("finetune/dino_small_fast.py")
    preset.model.bbox_head.num_classes = 5
    images, samples = make_batch(sizes=((96, 128), (96, 128)), counts=(3, 1))
    for sample in samples:
        sample.set_metainfo({"pad_shape": (96, 128)})
    for arm in arms.ARMS.values():
        config = arms.configure(preset, arm, 0.5, 0, 1)
        assert config.optim_wrapper.optimizer.lr == 0.5
        for key in ("depth", "init_cfg"):
            assert config.model.backbone[key] == preset.model.backbone[key]
        assert config.train_dataloader.dataset == preset.train_dataloader.dataset
        model = zoo.build(config.model).train()
        assert model.parse_losses(model.loss(images, samples))[0].isfinite()


def test_the_schedule_follows_the_clock_and_ends_in_one_validation(load, run, monkeypatch):
    timed, steps = load("timed_training"), watch_steps(monkeypatch)
    monkeypatch.setattr(timed, "clock", itertools.count(0, 15).__next__)  # each step takes 15 s
    config = Config.fromfile(run.config())
    config.default_hooks.checkpoint.save_best = "coco/bbox_mAP"
    arms = load("arms")
    arms.configure(config, arms.ARMS["dino"], 1e-3, 0, minutes=1).dump(run.folder / "timed.py")
    timed.main(str(run.folder / "timed.py"), str(run.work_dir), str(run.folder / "result.json"))
    result = json.loads((run.folder / "result.json").read_bytes())
    assert (result["steps"], result["seconds"]) == (5, 60) and result["val_ap"] >= 0
    rates = [1000 * step.settings[0][0] for step in steps]
    assert rates == pytest.approx([0.05, 0.05, 0.8565, 0.51, 0.1635], abs=1e-4)
    assert [path.name for path in run.work_dir.glob("*.pth")] == ["best_coco_bbox_mAP_iter_5.pth"]


@pytest.mark.parametrize(
    ("scores", "chosen"),
    [
        ({0.5: 0.1, 1: 0.3, 2: 0.2}, 1),
        ({0.5: 0.1, 1: 0.2, 2: 0.3, 4: 0.4}, 4),
        ({0.25: 0.1, 0.5: 0.2, 1: None, 2: None}, 0.5),
    ],
)
def test_the_grid_grows_once_past_an_edge_that_wins(load, scores, chosen):
    run, middle = load("run"), load("arms").ARMS["dino"].rate

    def start(arm, rate, seed):
        future = Future()
        future.set_result(run.Run(arm, rate, seed, Path(), scores[rate / middle], 1, 1, 1, 1))
        return future

    tried, repeated = run.study("dino", 2, start)
    assert [each.rate / middle for each in tried] == list(scores)
    assert [(each.rate / middle, each.seed) for each in repeated] == [(chosen, 0), (chosen, 1)]


def test_it_goes_on_where_it_stopped_and_never_mixes_settings(
    load, shapes, tmp_path, monkeypatch, capsys
):
    run, trained = load("run"), []

    def call(arguments, threads, log=None):
        if log is None:
            models = [{"accuracy": {"ap": ap}} for ap in (0.3, 0.5)]
            (tmp_path / "benchmark.json").write_text(json.dumps({"models": models}))
            return
        trained.append(log.parent.name)
        outcome = {"steps": 9, "seconds": 1, "wall_seconds": 2, "threads": threads}
        arguments[-1].write_text(json.dumps(outcome | {"val_ap": 0.5 * ("0.0016" in trained[-1])}))

    monkeypatch.setattr(run, "call", call)
    flags = [str(shapes), "--out", str(tmp_path), "--arms", "dino", "--seeds", "2", "--jobs", "1"]
    run.main(flags)
    assert len(trained) == 4 and "40.0 ± 14.1" in (tmp_path / "training.md").read_text("utf-8")
    (tmp_path / "runs" / trained[1] / "result.json").unlink()
    run.main(flags)
    assert trained[4:] == [trained[1]]
    with pytest.raises(SystemExit):
        run.main([*flags, "--minutes", "9"])
    assert "other settings" in capsys.readouterr().err
