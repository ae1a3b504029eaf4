"""A resume compares its config and its data with the checkpoint's."""

import pytest

from mmdino.apis.detect.models import find_model
from mmdino.engine.runs.record import RunRecord
from tests.exports import Export
from tests.runs import listing, scripted_validation, watch_steps

SCHEDULE = {
    "param_scheduler": [
        {"type": "LinearLR", "start_factor": 0.05, "by_epoch": False, "end": 3},
        {"type": "CosineAnnealingLR", "eta_min_ratio": 0.02, "by_epoch": False},
        {"type": "MultiStepLR", "milestones": [1, 3], "gamma": 0.5},
    ],
    "optim_wrapper__paramwise_cfg": {"custom_keys": {"backbone": {"lr_mult": 0.1}}},
    "train_cfg": {"max_epochs": 2, "val_interval": 9},
}
BEST = {"default_hooks__checkpoint__save_best": "coco/bbox_mAP"}


def settings_at(steps):
    return [step.settings for step in steps]


@pytest.mark.parametrize(
    ("edits", "images", "said"),
    [
        ({}, 4, "train_cfg.max_epochs was 2, and is 4"),
        ({"optim_wrapper__optimizer__lr": 1e-7}, 4, "optimizer.lr was 0.002, and is 1e-07"),
        ({"optim_wrapper__optimizer__weight_decay": 0.5}, 4, "weight_decay was 0.0001, and is 0.5"),
        ({"optim_wrapper__paramwise_cfg": {"norm_decay_mult": 0}}, 4, "norm_decay_mult was unset"),
        ({"train_dataloader__batch_size": 1}, 4, "from 2 to 4 steps an epoch"),
        ({}, 8, "The training data changed, from 4 to 8 images"),
    ],
)
def test_a_change_gives_the_steps_of_a_run_that_always_had_it(
    run, monkeypatch, edits, images, said
):
    run.train(**SCHEDULE)
    run.export = Export(run.folder / "more", count=images)
    edits = SCHEDULE | edits | {"train_cfg__max_epochs": 4}
    steps = watch_steps(monkeypatch)
    assert said in run.train("--resume", **edits)
    resumed = settings_at(steps)
    moments = run.checkpoint("epoch_4.pth")["optimizer"]["state"].values()
    assert {state["step"].item() for state in moments} == {4 + len(resumed)}
    steps.clear()
    run.train(**edits)
    assert resumed == settings_at(steps[len(steps) // 2 :])


def test_a_schedule_that_follows_validation_keeps_its_cuts(run, monkeypatch):
    plateau = {"type": "ReduceOnPlateauLR", "monitor": "coco/bbox_mAP", "rule": "greater"}
    edits = {"param_scheduler": [plateau | {"patience": 0, "factor": 0.5}]}
    scripted_validation(monkeypatch, [0.5, 0.4, 0.3, 0.3, 0.2, 0.1])
    run.train(train_cfg__max_epochs=3, **edits)
    steps = watch_steps(monkeypatch)
    run.train("--resume", train_cfg__max_epochs=5, optim_wrapper__optimizer__lr=1e-3, **edits)
    assert [step.settings[0][0] for step in steps] == [2.5e-4, 2.5e-4, 1.25e-4, 1.25e-4]


@pytest.mark.parametrize(
    ("edit", "named"),
    [
        ({"model__positional_encoding__temperature": 5}, "model.positional_encoding.temperature"),
        ({"model__data_preprocessor__bgr_to_rgb": False}, "model.data_preprocessor.bgr_to_rgb"),
        ({"model__decoder__layer_cfg__self_attn_cfg__num_heads": 2}, "num_heads was 4, and is 2"),
        ({"model__backbone__frozen_stages": 1}, "trained other parameters; model.backbone.frozen"),
        ({"optim_wrapper__optimizer__type": "Adam"}, "optim_wrapper.optimizer.type"),
        ({"randomness__seed": 3}, "randomness.seed was 0, and is 3"),
    ],
)
def test_what_cannot_change_is_refused_by_name(run, edit, named):
    run.train(**SCHEDULE)
    before = (run.work_dir / "run_config.py").read_text()
    assert named in run.refusal("--resume", **SCHEDULE | edit | {"train_cfg__max_epochs": 3})
    assert (run.work_dir / "run_config.py").read_text() == before


def test_a_finished_run_says_so_and_refuses_changes_that_would_do_nothing(run):
    run.train()
    run.export = Export(run.folder / "the same elsewhere")
    assert "had finished, after 1 epoch" in run.train("--resume")
    assert RunRecord.read(run.work_dir).finished
    run.export.add_boxes([1, 1, 9, 9])
    assert "The training data changed, in its labels" in run.refusal("--resume")
    run.export = Export(run.folder / "more", count=16)
    message = run.refusal("--resume")
    assert "had finished" in message and "data changed, from 4 to 16 images" in message


def test_the_best_file_is_refused_for_the_one_that_resumes(run):
    run.train(**BEST)
    best = run.work_dir / "best_coco_bbox_mAP_epoch_1.pth"
    message = run.refusal("--resume", best, train_cfg__max_epochs=2, **BEST)
    assert f"resumes from {run.work_dir / 'epoch_1.pth'}" in message


def test_a_run_that_saves_no_optimiser_still_follows_its_schedule(run, monkeypatch):
    edits = SCHEDULE | {"default_hooks__checkpoint__save_optimizer": False}
    run.train(**edits)
    steps, edits["train_cfg__max_epochs"] = watch_steps(monkeypatch), 3
    run.train("--resume", **edits)
    run.train(**edits)
    assert settings_at(steps[:2]) == settings_at(steps[-2:])


def test_scores_on_other_validation_data_do_not_compete(run, monkeypatch):
    scripted_validation(monkeypatch, [0.9, 0.1])
    run.train(**BEST)
    run.export = Export(run.folder / "more", count=6)
    assert "next validation sets the best" in run.train("--resume", train_cfg__max_epochs=2, **BEST)
    assert RunRecord.read(run.work_dir).best == "best_coco_bbox_mAP_epoch_2.pth"
    assert (run.work_dir / "best_coco_bbox_mAP_epoch_1.pth").exists()


@pytest.mark.parametrize("how", ["classwise", "another folder", "an older checkpoint"])
def test_the_best_so_far_stays_the_best(run, monkeypatch, how):
    edits = BEST | {"default_hooks__checkpoint__max_keep_ckpts": 9}
    scripted_validation(monkeypatch, [0.9, 0.5, 0.4, 0.3])
    run.train(train_cfg__max_epochs=2, **edits)
    source = run.work_dir / ("epoch_1.pth" if "older" in how else "epoch_2.pth")
    run.work_dir = run.folder / "new" if "folder" in how else run.work_dir
    edits |= {"val_evaluator__classwise": how == "classwise", "train_cfg__max_epochs": 3}
    run.train("--resume", source, **edits)
    assert find_model(run.work_dir).weights == str(run.work_dir / "best_coco_bbox_mAP_epoch_1.pth")
    run.train("--resume", train_cfg__max_epochs=4)
    assert find_model(run.work_dir).weights.endswith("/epoch_4.pth")


def test_queueing_a_finished_run_again_changes_nothing(run, monkeypatch):
    stop = {"type": "EarlyStoppingHook", "monitor": "coco/bbox_mAP", "stopping_threshold": 0.5}
    edits = {"custom_hooks": [stop], "train_cfg__max_epochs": 3}
    scripted_validation(monkeypatch, [0.9])
    run.train(**edits)
    before, steps = (run.work_dir / "run_config.py").read_text(), watch_steps(monkeypatch)
    assert "ended this run early" in run.train("--resume", **edits)
    run.train("--resume", **edits | {"train_cfg__max_epochs": 4})
    assert len(steps) == 6 and (run.work_dir / "run_config.py").read_text() != before
    before = (run.work_dir / "run_config.py").read_text()
    edits |= {"train_cfg": {"max_epochs": 4, "val_interval": 2}, "test_dataloader__batch_size": 1}
    assert "had finished" in run.train("--resume", **edits)
    assert (run.work_dir / "run_config.py").read_text() == before


def test_a_schedule_that_ends_before_the_longer_run_is_pointed_out(run):
    edits = {"param_scheduler": [{"type": "CosineAnnealingLR", "end": 1}]}
    run.train(**edits)
    assert "has reached its `end`" in run.train("--resume", train_cfg__max_epochs=2, **edits)


def test_other_classes_are_refused_without_the_weights_hook_too(run):
    run.train()
    edits = listing(("WBC", "RBC", "Platelets")) | {"default_hooks__weights": None}
    assert "Its classes are RBC" in run.refusal("--resume", train_cfg__max_epochs=2, **edits)


def test_a_lost_checkpoint_is_not_taken_for_a_new_run(run):
    run.train()
    (run.work_dir / "epoch_1.pth").unlink()
    assert "had saved epoch_1.pth, which is gone" in run.refusal("--resume")
