"""A signal saves at the end of the step, and the resume repeats or skips nothing."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from mmdino.engine import DivergenceHook
from mmdino.engine.runs.record import RunRecord
from tests.exports import Export
from tests.runs import watch_steps

EDITS = {
    "train_cfg__max_epochs": 2,
    "randomness__seed": None,
    "custom_hooks": [{"type": "EMAHook", "momentum": 0.3}],
    "default_hooks": {"checkpoint": {"save_best": "coco/bbox_mAP"}, "logger": {"interval": 1}},
}
BY_ITERATION = {
    "train_cfg": {"_delete_": True, "type": "IterBasedTrainLoop", "max_iters": 8},
    "train_dataloader__sampler": {"type": "InfiniteSampler"},
    "default_hooks__checkpoint": {"by_epoch": False, "interval": 4},
    "log_processor__by_epoch": False,
    "randomness__seed": None,
}
EXACT = {} if torch.cuda.is_available() else {"rtol": 0, "atol": 0}


@pytest.fixture(autouse=True)
def _four_steps_an_epoch(run):
    run.export = Export(run.folder / "eight", count=8)


def stopped(run, monkeypatch, point, at, number=signal.SIGTERM, **edits):
    """Train until the signal comes, at the hook `point` once `at` steps are done."""

    def send(hook, runner, **_):
        if runner.iter == at:
            os.kill(os.getpid(), number)

    with monkeypatch.context() as patch, pytest.raises(SystemExit) as exit:
        patch.setattr(DivergenceHook, point, send)
        run.train("--resume", **edits)
    assert exit.value.code == 128 + number
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    return run.capsys.readouterr().out


def assert_as_unbroken(run, steps, name, **edits):
    resumed, seen = run.checkpoint(name), list(steps)
    steps.clear()
    run.train(**edits | {"randomness__seed": resumed["meta"]["seed"]})
    assert seen == steps
    return resumed, run.checkpoint(name)


@pytest.mark.parametrize(
    ("stops", "accumulated"), [((0,), 1), ((1, 2, 5), 1), ((3,), 1), ((7,), 1), ((4,), 2)]
)
def test_a_stopped_run_ends_with_the_weights_of_an_unbroken_one(
    run, monkeypatch, stops, accumulated
):
    edits = EDITS | {"optim_wrapper__accumulative_counts": accumulated}
    steps = watch_steps(monkeypatch)
    for at, number in zip(stops, (signal.SIGTERM, signal.SIGINT, signal.SIGTERM), strict=False):
        log = stopped(run, monkeypatch, "before_train_iter", at, number, **edits)
        name = f"stopped_iter_{at + accumulated}.pth"
        assert f"Stopped by {number.name} after step {at + accumulated} of 8" in log
        assert [path.name for path in run.work_dir.glob("stopped*")] == [name]
        record = RunRecord.read(run.work_dir)
        assert record.last == name and not record.finished
    log = run.train("--resume", **edits)
    assert ("Epoch(train) [2][4/4]" in log) == (stops[-1] < 7) and "Epoch(val) [2]" in log
    assert not list(run.work_dir.glob("stopped*"))
    resumed, unbroken = assert_as_unbroken(run, steps, "epoch_2.pth", **edits)
    for part in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(resumed[part], unbroken[part], **EXACT)


@pytest.mark.parametrize(("at", "interval"), [(4, 1), (4, 2), (8, 1)])
def test_a_validation_that_was_stopped_is_redone(run, monkeypatch, at, interval):
    edits = EDITS | {"default_hooks__checkpoint__interval": interval}
    steps = watch_steps(monkeypatch)
    stopped(run, monkeypatch, "before_val_iter", at, **edits)
    assert f"Epoch(val) [{at // 4}][4/4]    coco" in run.train("--resume", **edits)
    assert RunRecord.read(run.work_dir).finished
    resumed, unbroken = assert_as_unbroken(run, steps, "epoch_2.pth", **edits)
    torch.testing.assert_close(resumed["state_dict"], unbroken["state_dict"], **EXACT)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loop_by_iterations_keeps_its_order(run, monkeypatch, workers):
    edits, steps = (
        BY_ITERATION | {"train_dataloader__num_workers": workers},
        watch_steps(monkeypatch),
    )
    stopped(run, monkeypatch, "before_train_iter", 4, **edits)
    run.train("--resume", **edits)
    assert_as_unbroken(run, steps, "iter_8.pth", **edits)


@pytest.mark.parametrize("at", [1, 3])
def test_with_persistent_workers_the_later_epochs_are_whole(run, monkeypatch, at):
    workers = {"num_workers": 1, "persistent_workers": True}
    edits = EDITS | {"train_dataloader": workers, "train_cfg__max_epochs": 3}
    steps = watch_steps(monkeypatch)
    stopped(run, monkeypatch, "before_train_iter", at, signal.SIGHUP, **edits)
    run.train("--resume", **edits)
    assert len(steps) == 12
    assert_as_unbroken(run, steps, "epoch_3.pth", **edits)


def test_a_checkpoint_by_iteration_resumes_inside_its_epoch(run, monkeypatch):
    edits = {"default_hooks__checkpoint": {"by_epoch": False, "interval": 3, "max_keep_ckpts": 9}}
    edits["train_cfg__max_epochs"], steps = 2, watch_steps(monkeypatch)
    run.train(**edits)
    run.train("--resume", run.work_dir / "iter_6.pth", **edits)
    assert steps[8:] == steps[6:8]


def test_an_epoch_with_other_images_starts_again(run, monkeypatch):
    stopped(run, monkeypatch, "before_train_iter", 5, **EDITS)
    run.export, steps = Export(run.folder / "ten", count=10), watch_steps(monkeypatch)
    assert "Epoch 2 has other batches" in run.train("--resume", **EDITS)
    assert sorted(image for step in steps for image in step.images) == list(range(1, 11))


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize(
    ("tool", "send", "number"),
    [
        ("mmdino", "killpg", signal.SIGTERM),
        ("mim", "killpg", signal.SIGINT),
        ("mim", "kill", signal.SIGTERM),
    ],
)
def test_a_signal_to_a_whole_command_with_workers(run, tool, send, number):
    workers = {"num_workers": 2, "persistent_workers": True}
    config = run.config(
        train_cfg={"max_epochs": 9999, "val_interval": 9999},
        default_hooks={"checkpoint": {"interval": 9999}, "logger": {"interval": 1}},
        train_dataloader=workers,
    )
    mim = Path(sys.executable).with_name("mim")
    if tool == "mim" and not mim.exists():
        pytest.skip("needs openmim")
    start = [mim, "train", "mmdino"] if tool == "mim" else [sys.executable, "-m", tool, "train"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen([*start, config], start_new_session=True, **streams) as process:
        next(line for line in process.stdout if "Epoch(train)" in line)
        time.sleep(0.1)
        getattr(os, send)(process.pid, number)
        log = process.stdout.read()  # this ends only when the workers have
    assert f"Stopped by {number.name}" in log and "Traceback" not in log
    assert RunRecord.read(run.work_dir).last.startswith("stopped_iter_")
