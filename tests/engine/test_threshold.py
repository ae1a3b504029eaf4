import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.structures import InstanceData

from mmdino import Detector, zoo
from mmdino.checkpoints.threshold import Threshold, threshold_in
from mmdino.cli.main import main
from mmdino.data.scoring import match
from mmdino.data.scoring.f1 import F1Curve
from mmdino.engine import ThresholdHook
from mmdino.models.detectors.base import SetDetector
from tests.evaluation.boxes import detections_of, random_boxes, truth_of
from tests.exports import Export
from tests.runs import scripted_validation

A, B, ELSEWHERE = (0, 0, 10, 10), (20, 0, 30, 10), (50, 50, 60, 60)


def curve_of(truth, detections):
    return F1Curve(detections, match(truth, detections, [0.5]))


def test_the_best_threshold_of_a_worked_case():
    truth = truth_of((0, 0, A), (0, 1, B), (1, 0, A), (1, 0, (40, 40, 90, 90), "crowd"))
    found = [(0, 0, A, 0.9), (0, 0, A, 0.7), (0, 1, B, 0.6), (0, 1, ELSEWHERE, 0.2)]
    curve = curve_of(truth, detections_of(*found, (1, 0, ELSEWHERE, 0.8)))
    assert curve.best() == 0.4  # F1 goes 2/4, 2/5, 4/6, 4/7, and the crowd's detection is ignored
    assert curve.at(0.4) == pytest.approx((2 / 3, 2 / 3, 2 / 3))
    assert curve.at(0.6) == pytest.approx((1 / 2, 1 / 3, 2 / 5))
    assert curve_of(truth, detections_of((0, 0, ELSEWHERE, 0.9))).best() is None


@pytest.mark.parametrize("ties", [True, False])
def test_no_threshold_beats_the_best(ties):
    truth, detections = random_boxes(0, ties)

    def f1(threshold):
        matches = match(truth, detections.take(detections.scores > np.float32(threshold)), [0.5])
        return 2 * matches.hits.sum() / ((~matches.ignored).sum() + matches.scored.sum())

    highest = max(map(f1, {0, *detections.scores}))
    assert f1(curve_of(truth, detections).best()) == pytest.approx(highest, abs=0.001)


@pytest.fixture
def scripted(monkeypatch):
    """After step N, true boxes score N/10 + 0.05 and a false one N/10 - 0.05: N/10 is the best."""
    state, before = {}, ThresholdHook.before_val_epoch

    def noting(hook, runner):
        state["step"] = runner.iter
        before(hook, runner)

    def predict(model, inputs, samples, rescale=True):
        for sample in samples:
            count, image = 1 + sample.img_id % 3, sample.img_id
            low = torch.tensor([[18.0 * n + image % 5, 5 + 9 * n] for n in range(count)])
            boxes = torch.cat([low, low + torch.tensor([14, 12])], 1)
            sample.pred_instances = InstanceData(
                bboxes=torch.cat([boxes, torch.tensor([[50.0, 0, 60, 5]])]),
                scores=torch.tensor([0.05] * count + [-0.05]) + state.get("step", 1) / 10,
                labels=torch.tensor([*range(count), 0]),
            )
        return samples

    monkeypatch.setattr(ThresholdHook, "before_val_epoch", noting)
    monkeypatch.setattr(SetDetector, "predict", predict)


def stored(run):
    found = {path.name: threshold_in(run.checkpoint(path)) for path in run.work_dir.glob("*.pth")}
    return {name: threshold and threshold.value for name, threshold in found.items()}


def test_each_checkpoint_has_the_threshold_of_its_own_weights(run, scripted, monkeypatch, tmp_path):
    scripted_validation(monkeypatch, [0.9, 0.1])
    log = run.train(
        train_cfg={"max_epochs": 3, "val_interval": 2},
        default_hooks__checkpoint={"max_keep_ckpts": 3, "save_best": "coco/bbox_mAP"},
        custom_hooks=[{"type": "EMAHook"}],
    )
    assert "best F1 is 0.4: precision 1.000, recall 1.000, F1 1.000" in log
    best = "best_coco_bbox_mAP_epoch_2.pth"
    assert stored(run) == {"epoch_1.pth": None, "epoch_2.pth": 0.4, best: 0.4, "epoch_3.pth": 0.6}
    assert {"optimizer", "param_schedulers", "ema_state_dict"} <= run.checkpoint(
        "epoch_3.pth"
    ).keys()
    assert Detector(run.work_dir).threshold == Threshold(0.4, "validation")
    assert Detector(run.work_dir).threshold.value == 0.4
    assert Detector(run.work_dir, score_thr=0).threshold.value == 0

    main(["convert", str(run.work_dir / "epoch_3.pth"), str(tmp_path / "model")])
    assert repr(Detector(tmp_path / "model")).endswith("0.6, which had the best F1 in validation>")
    with (tmp_path / "model" / "config.py").open("a") as config:
        config.write("model['test_cfg']['score_thr'] = 0.25\n")
    assert Detector(tmp_path / "model").threshold == Threshold(0.25, "config")

    # The first checkpoint of a fine-tuning is also of step 6, and is not validated.
    run.work_dir, start = tmp_path / "tuned", run.work_dir / "epoch_3.pth"
    unvalidated = {"val_cfg": None, "val_dataloader": None, "val_evaluator": None}
    run.train(load_from=str(start), train_cfg__max_epochs=3, **unvalidated)
    assert stored(run) == {"epoch_3.pth": None}
    assert Detector(run.work_dir).threshold == Threshold(0.3, "default")


def test_detect_says_which_threshold_it_used(run, scripted, monkeypatch, tmp_path, capsys):
    run.train()
    monkeypatch.undo()
    main(["detect", str(run.work_dir), str(run.export.images), "--out", str(tmp_path / "found")])
    assert "Score threshold: 0.2, which had the best F1 in validation." in capsys.readouterr().out
    run.test(run.work_dir, test_evaluator__outfile_prefix=str(tmp_path / "tested"))
    assert len(json.loads((tmp_path / "tested.bbox.json").read_text())) == 4 * 20


def test_a_resume_that_validates_first_marks_its_checkpoint(run, scripted, monkeypatch):
    loop = {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 3, "val_interval": 3}
    edits = {"train_cfg": loop, "default_hooks__checkpoint__by_epoch": False}
    edits |= {"train_dataloader__sampler__type": "InfiniteSampler"}
    with monkeypatch.context() as killed, pytest.raises(ZeroDivisionError):
        killed.setattr(ThresholdHook, "after_val_iter", lambda *_, **__: 1 / 0)
        run.train(**edits)
    assert stored(run) == {"iter_3.pth": None}
    run.train("--resume", **edits)
    assert stored(run) == {"iter_3.pth": 0.3}


def test_validation_sets_are_pooled_whatever_their_metric(run, scripted, tmp_path):
    other = Export(tmp_path / "other", count=2).add_boxes([2, 30, 9, 9])  # which the model misses
    parts = [
        {
            "type": "mmdino.CocoDataset",
            "ann_file": str(export.file),
            "data_prefix": {"img": str(export.images)},
            "pipeline": [{"type": "mmdino.LoadImage"}, {"type": "PackDetInputs"}],
        }
        for export in (run.export, other)
    ]
    log = run.train(
        val_dataloader__dataset={"_delete_": True, "type": "ConcatDataset", "datasets": parts},
        val_evaluator={"_delete_": True, "type": "DumpDetResults"}
        | {"out_file_path": str(tmp_path / "out.pkl")},
    )
    assert f"best F1 is 0.2: precision 1.000, recall {13 / 14:.3f}" in log


@pytest.mark.parametrize(
    ("config", "value"),
    [
        (zoo.DETR.config, 0.9),
        (zoo.DINO.config, 0.4),
        ("dino/dino-4scale_r50_fast_8xb2-12e_coco.py", 0.5),
    ],
)
def test_published_weights_get_a_threshold_by_their_class_loss(config, value):
    model = zoo.load(config).model
    assert zoo.published_threshold(model, "weights.pth") == Threshold(value, "class_loss")
    is_measured = zoo.published_threshold(model, zoo.hub_models()["detr-r50"]).origin == "coco"
    assert is_measured == (config == zoo.DETR.config)


def test_the_shares_of_processes_are_joined_and_an_image_in_two_counts_once(
    run, scripted, monkeypatch
):
    def in_two_shares(rows):
        paths = list(rows)
        return [{path: rows[path] for path in share} for share in (paths[:3], paths[2:])]

    ranks = SimpleNamespace(all_gather_object=in_two_shares, is_main_process=lambda: True)
    monkeypatch.setattr("mmdino.engine.threshold.dist", ranks)
    run.export.add_boxes([2, 30, 9, 9])  # which the model misses
    assert f"precision 1.000, recall {8 / 9:.3f}" in run.train()
