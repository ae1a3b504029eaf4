"""A work folder belongs to one run."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from mmengine import Config
from mmengine.runner import Runner

from mmdino import Detector
from mmdino.apis.detect.models import find_model
from mmdino.cli.main import main
from mmdino.engine.runs.record import RunRecord
from mmdino.errors import InputError
from tests.exports import NAMES
from tests.runs import files_in, scripted_validation

BEST = {"default_hooks__checkpoint": {"save_best": "coco/bbox_mAP", "max_keep_ckpts": 2}}
TWO_EPOCHS = {"train_cfg__max_epochs": 2, **BEST}


def detections(folder, export):
    found = Detector(folder, device="cpu")(export.images / "1.jpg")
    every = Detector(folder, device="cpu", score_thr=0)(export.images / "1.jpg")
    return len(found), every.boxes.tolist(), every.scores.tolist()


@pytest.fixture
def finished(run, monkeypatch):
    """Its first epoch is the best."""
    scripted_validation(monkeypatch, [0.5, 0.4])
    run.train(**TWO_EPOCHS)
    (log,) = run.work_dir.glob("2*_*")
    log.rename(log.with_name("20200101_000000"))  # the next run may start within this second
    return run


def test_the_record_describes_the_run(finished):
    record = RunRecord.read(finished.work_dir)
    assert (record.best, record.last) == ("best_coco_bbox_mAP_epoch_1.pth", "epoch_2.pth")
    assert (record.classes, record.category_ids) == (list(NAMES), [1, 2, 3]) and record.finished
    assert (finished.work_dir / record.config).read_text() == (
        finished.work_dir / "tiny.py"
    ).read_text()


@pytest.mark.parametrize("has_record", [True, False])
def test_the_same_command_again_sets_the_old_run_aside_whole(finished, export, has_record):
    folder = finished.work_dir
    if not has_record:
        (folder / "run.json").unlink()
        (folder / "run_config.py").unlink()
    before, expected = files_in(folder), detections(folder, export)
    (folder / "notes.pth").write_text("the user's")
    log = finished.train(randomness__seed=1, **TWO_EPOCHS)
    aside = folder / "earlier_runs" / "1"
    assert f"now in {aside}" in log
    assert files_in(aside).items() >= before.items()
    assert detections(aside, export) == expected != detections(folder, export)
    assert (folder / "notes.pth").exists()
    assert "earlier_runs/2" in finished.train(**TWO_EPOCHS)
    assert files_in(aside).items() >= before.items()


def test_a_kill_while_a_run_is_set_aside_leaves_it_whole(finished, monkeypatch):
    before, replace = files_in(finished.work_dir), Path.replace

    def dying(source, target):
        if source.name == "epoch_2.pth":
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", dying)
        finished.train(**TWO_EPOCHS)
    assert (finished.work_dir / "earlier_runs/1/epoch_1.pth").exists()
    finished.train("--resume", **TWO_EPOCHS)
    assert files_in(finished.work_dir / "earlier_runs/1").items() >= before.items()


def test_checkpoints_on_another_disk_are_set_aside_there(run):
    elsewhere = {"default_hooks__checkpoint__out_dir": str(run.folder / "disk")}
    run.train(**elsewhere)
    first = (run.folder / "disk/work/epoch_1.pth").read_bytes()
    run.train(randomness__seed=1, **elsewhere)
    assert Path(find_model(run.work_dir / "earlier_runs/1").weights).read_bytes() == first
    assert Path(find_model(run.work_dir).weights).read_bytes() != first


def test_a_refused_run_and_a_test_change_nothing(finished, export):
    folder = finished.work_dir
    before, expected = files_in(folder), detections(folder, export)
    finished.refusal(model__positional_encoding__temperature=5, model__bbox_head__num_classes=7)
    log = finished.test(folder, "--cfg-options", "model.test_cfg.score_thr=0.001")
    assert "best_coco_bbox_mAP_epoch_1.pth" in log and "bbox_mAP:" in log
    assert files_in(folder).items() >= before.items()
    assert detections(folder, export) == expected


@pytest.mark.parametrize("has_record", [True, False])
def test_weights_keep_their_config_after_a_stock_runner_wrote_over_it(finished, export, has_record):
    folder, expected = finished.work_dir, detections(finished.work_dir, export)
    if not has_record:
        (folder / "run.json").unlink()
        (folder / "run_config.py").unlink()
    for edit in ({"positional_encoding": {"temperature": 5}}, {"test_cfg": {"score_thr": 0.001}}):
        Runner.from_cfg(Config.fromfile(finished.config(model=edit)))
        assert detections(folder, export) == expected


def test_a_config_of_another_network_is_never_paired_with_the_weights(finished):
    shutil.rmtree(finished.work_dir / "20200101_000000")
    (finished.work_dir / "tiny.py").unlink()
    config = finished.work_dir / "run_config.py"
    config.write_text(config.read_text().replace("temperature=20", "temperature=5"))
    with pytest.raises(InputError, match=r"positional_encoding\.temperature was 20, and is 5"):
        Detector(finished.work_dir)
    last, edit = finished.work_dir / "epoch_2.pth", "model.positional_encoding.temperature=5"
    assert "was 20, and is 5" in finished.refusal(
        testing=last, model__positional_encoding__temperature=5
    )
    assert "bbox_mAP:" in finished.test(last, "--cfg-options", edit)


def test_the_starting_weights_survive_their_own_folder(finished):
    start = finished.work_dir / "best_coco_bbox_mAP_epoch_1.pth"
    content = start.read_bytes()
    finished.train(load_from=str(start), train_cfg={"max_epochs": 2, "val_interval": 2}, **BEST)
    assert start.read_bytes() == content
    assert find_model(finished.work_dir).weights.endswith("best_coco_bbox_mAP_epoch_2.pth")


def test_resuming_from_an_older_checkpoint_keeps_the_later_ones(finished):
    later = (finished.work_dir / "epoch_2.pth").read_bytes()
    finished.train(
        "--resume", finished.work_dir / "epoch_1.pth", optim_wrapper__optimizer__lr=1, **TWO_EPOCHS
    )
    assert (finished.work_dir / "earlier_runs/1/epoch_2.pth").read_bytes() == later
    assert (finished.work_dir / "epoch_2.pth").read_bytes() != later


@pytest.mark.parametrize("has_record", [True, False])
def test_the_best_does_not_depend_on_the_files_times(finished, has_record):
    folder = finished.work_dir
    if not has_record:
        (folder / "run.json").unlink()
    stray = shutil.copy(folder / "epoch_2.pth", folder / "best_coco_bbox_mAP_epoch_9.pth")
    os.utime(stray, (4e9, 4e9))
    assert find_model(folder).weights.endswith("best_coco_bbox_mAP_epoch_1.pth")


def test_of_equal_scores_the_later_is_the_best(run, monkeypatch):
    scripted_validation(monkeypatch, [0.0, 0.0])
    run.train(**TWO_EPOCHS)
    assert [p.name for p in run.work_dir.glob("best*")] == ["best_coco_bbox_mAP_epoch_2.pth"]


def test_the_users_config_in_the_work_folder_is_never_written(run, monkeypatch):
    monkeypatch.chdir(run.folder)
    Path(run.config()).rename("base.py")
    Path("my.py").write_text('_base_ = "base.py"  # mine\n')
    before = {name: Path(name).read_bytes() for name in ("my.py", "base.py")}
    for command in ("train", "train", "test"):
        main([command, "my.py", "--work-dir", "."])
    assert {name: Path(name).read_bytes() for name in before} == before
    assert Detector(".").classes == NAMES == Detector("earlier_runs/1").classes


def test_a_moved_run_resumes_and_keeps_one_best(finished, monkeypatch):
    finished.work_dir = finished.work_dir.rename(finished.folder / "moved")
    scripted_validation(monkeypatch, [0.45, 0.6])
    finished.train(resume=True, **TWO_EPOCHS | {"train_cfg__max_epochs": 3})
    assert RunRecord.read(finished.work_dir).best == "best_coco_bbox_mAP_epoch_1.pth"
    finished.train("--resume", **TWO_EPOCHS | {"train_cfg__max_epochs": 4})
    assert [p.name for p in finished.work_dir.glob("best*")] == ["best_coco_bbox_mAP_epoch_4.pth"]
    assert not (finished.work_dir / "earlier_runs").exists()


def test_a_runs_own_config_goes_with_its_folder(finished, capsys):
    copy = shutil.copytree(finished.work_dir, finished.folder / "copy")
    main(["train", str(copy / "tiny.py"), "--resume", "--cfg-options", "train_cfg.max_epochs=3"])
    assert (copy / "epoch_3.pth").exists() and not (finished.work_dir / "epoch_3.pth").exists()
    capsys.readouterr()
    main(["test", str(copy / "run_config.py")])
    assert str(copy / "best_") in capsys.readouterr().out


def test_a_users_file_with_the_name_of_the_runs_config_is_safe(run):
    run.work_dir.mkdir()
    (run.work_dir / "run_config.py").write_text("mine = 1")
    assert "Rename that file" in run.refusal()
    assert (run.work_dir / "run_config.py").read_text() == "mine = 1"


def test_a_model_folder_can_hold_a_run_too(finished):
    torch.save({}, finished.work_dir / "model.pth")
    assert find_model(finished.work_dir).weights.endswith("best_coco_bbox_mAP_epoch_1.pth")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("{", "is damaged"),
        ('{"name": 1}', "not mmdino's"),
        (json.dumps({"mmdino_run": 2}), "newer"),
    ],
)
def test_an_unreadable_record_stops_a_run_before_it_writes(run, content, cause):
    run.work_dir.mkdir()
    (run.work_dir / "run.json").write_text(content)
    assert cause in run.refusal()
    assert (run.work_dir / "run.json").read_text() == content


def test_an_out_dir_moves_with_its_project_and_is_never_shared(run, monkeypatch):
    project = run.folder / "project"
    project.mkdir()
    monkeypatch.chdir(project)
    edits = {"default_hooks__checkpoint__out_dir": "disk", **BEST}
    run.train("--work-dir", "a/run", **edits)
    assert "of a run in another work folder" in run.refusal("--work-dir", "b/run", **edits)
    monkeypatch.chdir(project.rename(run.folder / "moved"))
    log = run.train("--work-dir", "a/run", "--resume", train_cfg__max_epochs=2, **edits)
    assert "resumed epoch: 1" in log
    before = files_in(Path("disk/run"))
    run.train("--work-dir", shutil.copytree("a/run", "a/copy"), **edits)
    assert files_in(Path("disk/run")) == before
    for folder in ("a/copy/earlier_runs/1", Path("a/run").rename("elsewhere")):
        assert Path(find_model(folder).weights).parent.samefile("disk/run")


def test_checkpoints_with_the_users_names_are_set_aside_without_a_record(run):
    edits = {"default_hooks__checkpoint": {"filename_tmpl": "model_{}.pt", "max_keep_ckpts": 9}}
    run.train(train_cfg__max_epochs=2, **edits)
    (run.work_dir / "run.json").unlink()
    run.train(**edits)
    kept = sorted(path.name for path in run.work_dir.glob("earlier_runs/1/*.pt"))
    assert kept == ["model_1.pt", "model_2.pt"]


def test_a_model_folder_keeps_its_own_config_under_a_run_that_saved_nothing(finished, export):
    folder = finished.folder / "model"
    main(["convert", str(finished.work_dir / "epoch_2.pth"), str(folder)])
    expected, finished.work_dir = detections(folder, export), folder
    finished.train(model__positional_encoding__temperature=5, default_hooks__checkpoint=None)
    assert detections(folder, export) == expected


def test_a_stock_runner_may_use_the_runs_config_or_go_on_with_its_run(
    finished, export, monkeypatch
):
    folder, expected = finished.work_dir, detections(finished.work_dir, export)
    config = Config.fromfile(folder / "run_config.py")
    config.model.test_cfg.max_per_img, config.visualizer.name = 1, "another"
    Runner.from_cfg(config)
    assert detections(folder, export) == expected

    config.default_hooks = {"checkpoint": {"type": "CheckpointHook", "interval": 1}}
    config.default_hooks.checkpoint.save_best = "coco/bbox_mAP"
    config.resume, config.train_cfg.max_epochs, config.experiment_name = True, 3, "stock"
    shutil.copy(folder / "best_coco_bbox_mAP_epoch_1.pth", finished.folder)
    scripted_validation(monkeypatch, [0.9])
    Runner.from_cfg(config).train()
    shutil.copy(finished.folder / "best_coco_bbox_mAP_epoch_1.pth", folder)
    assert find_model(folder).weights.endswith("best_coco_bbox_mAP_epoch_3.pth")


def test_the_config_of_a_copied_folder_with_no_record_goes_with_the_copy(finished, capsys):
    copy = shutil.copytree(finished.work_dir, finished.folder / "copy")
    (copy / "run.json").unlink()
    (copy / "run_config.py").unlink()
    main(["test", str(copy / "tiny.py")])
    assert str(copy / "best_") in capsys.readouterr().out


def test_a_config_with_a_path_and_an_infinity_can_be_read_back(run):
    path = Path(run.config())
    root = "__import__('pathlib').Path(train_dataloader['dataset']['data_root'])"
    path.write_text(
        f"{path.read_text()}\noptim_wrapper['clip_grad']['norm_type'] = float('inf')\n"
        f"train_dataloader['dataset']['data_root'] = {root}\n"
    )
    main(["train", str(path)])
    assert find_model(run.work_dir).config.optim_wrapper.clip_grad.norm_type == float("inf")
