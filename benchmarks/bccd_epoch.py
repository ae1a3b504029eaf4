"""One epoch of projects/bccd with validation, as a whole `mim train` command, against stock."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.benchmark.timing import describe_hardware, interleave, timed

CONFIG = Path(__file__).parents[1] / "projects" / "bccd" / "dino_r18_bccd.py"
CPU = torch.device("cpu")


def write_stock_twin(path: Path, edits: dict[str, Any] | None = None) -> None:
    """The same config with stock's model, optimiser, data set, metric and hooks."""
    config = Config.fromfile(CONFIG)
    config.merge_from_dict(edits or {})
    config.model = zoo.stock_twin(config.model)
    for name, hook in list(config.default_hooks.items()):
        if hook.type.startswith("mmdino.") and name != "checkpoint":
            del config.default_hooks[name]
    text = config.pretty_text.replace("'mmdino.LoadImage'", "'LoadImageFromFile'")
    path.write_text(text.replace("'mmdino.", "'"))


def call(program: str, *arguments: object) -> None:
    """One of this environment's commands, quietly and on the CPU."""
    command = [str(Path(sys.executable).with_name(program)), *map(str, arguments)]
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=environment)


def seconds(package: str, config: Path, step: int) -> float:
    with TemporaryDirectory() as folder:
        flags = "--work-dir", folder, "--cfg-options", "train_cfg.max_epochs=1"
        return timed(lambda: call("mim", "train", package, config, *flags), CPU)


def main() -> None:
    with TemporaryDirectory() as folder:
        write_stock_twin(twin := Path(folder, "stock.py"))
        subjects = {
            "mmdino": partial(seconds, "mmdino", CONFIG),
            "stock": partial(seconds, "mmdet", twin),
        }
        ours, stock = (timing.median for timing in interleave(subjects, steps=1, warmup=0).values())
    print(describe_hardware(CPU))
    print(f"mmdino {ours:.0f} s, stock {stock:.0f} s, {stock / ours:.2f}x")


if __name__ == "__main__":
    main()
