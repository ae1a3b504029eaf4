import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.engine import checkpointing
from tests.exports import Export
from tests.support import ROOT

BEST = {"default_hooks__checkpoint": {"save_best": "loss", "rule": "less"}}
VALIDATION_LOSS = {"custom_hooks": [{"type": "mmdino.ValidationLossHook"}]}


def stop_after(epoch, monkeypatch, run, **edits):
    """A kill half way through writing the next epoch's checkpoint."""
    write = checkpointing.write_atomically

    def failing(content, path):
        if path.name.endswith(f"epoch_{epoch + 1}.pth"):
            patch.setattr(os, "fsync", lambda _: sys.exit())
        write(content, path)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(checkpointing, "write_atomically", failing)
        run.train(**edits)


@pytest.mark.parametrize("seed", [0, None])
def test_a_resumed_run_is_the_unbroken_one(run, monkeypatch, seed):
    edits = {"train_cfg__max_epochs": 4, "randomness__seed": seed}
    stop_after(2, monkeypatch, run, **edits)
    assert [path.name for path in run.work_dir.glob("*.pth*")] == ["epoch_2.pth"]
    assert "resumed epoch: 2, iter: 4" in run.train("--resume", **edits)
    resumed = run.checkpoint("epoch_4.pth")
    shutil.rmtree(run.work_dir)
    run.train(**edits | {"randomness__seed": resumed["meta"]["seed"]})
    exact = {} if torch.cuda.is_available() else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(
        resumed["state_dict"], run.checkpoint("epoch_4.pth")["state_dict"], **exact
    )


def test_with_workers_the_order_and_the_schedule_match(run, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "mmdino.engine.DivergenceHook.after_train_iter",
        lambda _, runner, data_batch, **rest: seen.append(
            ([s.img_id for s in data_batch["data_samples"]], runner.optim_wrapper.get_lr())
        ),
    )
    run.export = Export(run.folder / "more", count=8)
    edits = {
        "train_cfg__max_epochs": 2,
        "randomness__seed": None,
        "train_dataloader": {"num_workers": 1, "persistent_workers": True},
    }
    stop_after(1, monkeypatch, run, **edits)
    run.train("--resume", **edits)
    assert len(seen) == 12 and seen[8:] == seen[4:8] != seen[:4]


def test_a_copied_run_resumes_from_its_own_files_and_removes_no_others(run, monkeypatch):
    scores = iter(range(9, 0, -1))
    monkeypatch.setattr(
        "mmdino.engine.ValidationLossHook.after_val_epoch",
        lambda _, runner, metrics: metrics.update(loss=next(scores)),
    )
    run.train(train_cfg__max_epochs=2, **BEST, **VALIDATION_LOSS)
    original, run.work_dir = run.work_dir, shutil.copytree(run.work_dir, run.folder / "copy")
    (run.work_dir / "last_checkpoint").write_text("")
    log = run.train("--resume", train_cfg__max_epochs=3, **BEST, **VALIDATION_LOSS)
    assert str(run.work_dir / "epoch_2.pth") in log
    assert sorted(p.name for p in original.glob("*.pth")) == [
        "best_loss_epoch_2.pth",
        "epoch_2.pth",
    ]
    assert (run.work_dir / "best_loss_epoch_3.pth").exists()


def test_a_misspelt_option_is_refused_at_once(run):
    assert "no option 'intervall'" in run.refusal(default_hooks__checkpoint__intervall=2)


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_run_killed_20_times_resumes_every_time(run):
    config = run.config(train_cfg__max_epochs=1000, **BEST, **VALIDATION_LOSS)
    done = subprocess.run(
        [sys.executable, Path(__file__).with_name("killer.py"), config],
        capture_output=True,
        text=True,
        cwd=ROOT,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    starts = json.loads(done.stdout.splitlines()[-1])
    assert len(starts) == 21 and starts == sorted(starts) and starts[-1] > 3
    assert all(read_checkpoint(path)["state_dict"] for path in run.work_dir.glob("*.pth"))
