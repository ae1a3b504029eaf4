import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch

from tests.exports import Export

MEASURES = r"atd: \S+  atd_small: \S+  duplicates: \S+"


def launch(*command):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, command)]
    done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


def test_two_processes(run):

    def config(name, **edits):
        run.work_dir = run.folder / name
        return shutil.move(run.config(**edits), run.folder / f"{name}.py")

    def saved(name, rank):
        return torch.load(run.folder / name / f"rank{rank}.pt")

    steps = "LoadImageFromFile", "LoadAnnotations", "PackDetInputs"
    plain = {
        "model__dn_cfg": None,
        "model__backbone__norm_eval": True,
        "optim_wrapper": {"clip_grad": None, "optimizer": {"lr": 0}},
        "custom_hooks": [{"type": "mmdino.ConvergenceHook", "k": 3, "score_thr": 0}],
        "train_dataloader__dataset__pipeline": [{"type": step} for step in steps],
    }
    whole, halves = (
        config("whole", train_dataloader__batch_size=4, **plain),
        config("halves", **plain),
    )
    run.export = Export(run.folder / "half empty", count=2)
    run.export.edit(lambda content: content.update(annotations=content["annotations"][:2]))
    hard = {
        "train_cfg__max_epochs": 3,
        "train_dataloader": {"batch_size": 1, "sampler": {"shuffle": False}},
        "model": {
            "backbone": {"with_cp": True},
            "encoder": {"num_cp": 1},
            "decoder": {"num_cp": 2},
        },
        "custom_hooks": [{"type": "mmdino.ValidationLossHook"}],
    }
    configs = halves, config("hard", **hard), config("unused", find_unused_parameters=True, **hard)

    script = Path(__file__).with_name("rank.py")
    torchrun = "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"
    log = launch(
        *torchrun,
        "--rdzv-endpoint=127.0.0.1:0",
        "--local-addr=127.0.0.1",
        script,
        "pytorch",
        *configs,
    )
    alone = launch(script, "none", whole)
    assert re.search(MEASURES, log)[0] == re.search(MEASURES, alone)[0]
    assert log.count("bbox_mAP:") == 7
    torch.testing.assert_close(
        saved("halves", 0)["grads"], saved("whole", 0)["grads"], rtol=1e-3, atol=1e-5
    )
    for name in ("hard", "unused"):
        torch.testing.assert_close(saved(name, 0), saved(name, 1), rtol=0, atol=0)
