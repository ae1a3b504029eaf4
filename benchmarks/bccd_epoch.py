"""One epoch of projects/bccd with validation, as a whole `mim train` command, against stock."""

import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from mmdino.benchmark.timing import describe_hardware, interleave, timed

CONFIG = Path(__file__).parents[1] / "projects" / "bccd" / "dino_r18_bccd.py"
STOCK = ["model.type=DINO", "optim_wrapper.optimizer.type=AdamW", "val_evaluator.type=CocoMetric"]
CPU = torch.device("cpu")


def seconds(package: str, options: list[str], step: int) -> float:
    with TemporaryDirectory() as folder:
        command = [str(Path(sys.executable).with_name("mim")), "train", package, str(CONFIG)]
        command += ["--work-dir", folder, "--cfg-options", "train_cfg.max_epochs=1", *options]
        return timed(lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL), CPU)


def main() -> None:
    rivals = {"mmdino": partial(seconds, "mmdino", []), "stock": partial(seconds, "mmdet", STOCK)}
    ours, stock = (timing.median for timing in interleave(rivals, steps=1, warmup=0).values())
    print(describe_hardware(CPU))
    print(f"mmdino {ours:.0f} s, stock {stock:.0f} s, {stock / ours:.2f}x")


if __name__ == "__main__":
    main()
