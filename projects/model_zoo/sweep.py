"""Put one config of each folder of mmdet's model zoo through a training step and a prediction."""

import json
import os
import re
import traceback
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # a sweep downloads nothing

import mmdino  # noqa: F401  (makes mmdet importable on mmcv-lite)

# isort: split
from choices import EDITS, config_of, folders
from cutting import cut
from drawn import draw
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.cli.run_config import build_runner, check_inputs
from mmdino.engine.traceless import unprinted
from mmdino.utils.files import write_atomically


class Progress(Hook):
    """Notes how far a run came."""

    def __init__(self) -> None:
        self.reached: list[str] = []

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        self.reached.append("started")

    def after_train_iter(self, runner: Runner, outputs: Any, **_: Any) -> None:
        if not outputs["loss"].isfinite().all():
            raise FloatingPointError("The loss is not finite.")
        self.reached.append("trained")

    def after_val_epoch(self, runner: Runner, **_: Any) -> None:
        self.reached.append("predicted")


def _run(folder: str, scratch: Path, progress: Progress) -> None:
    config = cut(config_of(folder), scratch / "data", EDITS.get(folder))
    config.update(work_dir=str(scratch / folder), launcher="none", log_level="ERROR")
    config.randomness = {"seed": 0}
    config.experiment_name = config.visualizer.name = folder
    config.default_hooks.update(checkpoint=None, run_folder=None, resume=None)
    config.default_hooks.pop("visualization", None)
    if config.get("optim_wrapper"):  # mixed precision needs a GPU
        config.optim_wrapper.type = "OptimWrapper"
        config.optim_wrapper.pop("loss_scale", None)
    runner = build_runner(config)
    runner.register_hook(progress)
    if config.get("train_cfg"):
        check_inputs(runner, ["train", "val"])
        runner.train()
    else:  # a tracker that is put together from trained parts
        check_inputs(runner, ["val"])
        runner.val()


def try_folder(folder: str, scratch: Path) -> dict[str, Any]:
    """`scratch/data` has the drawn images."""
    progress, fault = Progress(), {}
    try:
        with unprinted():
            _run(folder, scratch, progress)
    except Exception as error:  # whatever stops a model is the result
        op = re.search(r"compiled op '(.*?)'", str(error))
        cause = (
            f"needs {op[1]}" if op else f"{type(error).__name__}: {' '.join(str(error).split())}"
        )
        fault = {"cause": cause, "traceback": traceback.format_exc()}
    return {"config": config_of(folder), "reached": [*dict.fromkeys(progress.reached)], **fault}


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", help="by default, all")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/model_zoo.json"))
    args = parser.parse_args(argv)
    if unknown := set(args.folders) - set(folders()):
        parser.error(f"mmdet's model zoo has no folder {', '.join(sorted(unknown))}")
    results = json.loads(args.out.read_bytes()) if args.out.exists() else {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        draw(Path(scratch, "data"))
        for folder in args.folders or folders():
            result = results[folder] = try_folder(folder, Path(scratch))
            print(f"{folder:20}", result.get("cause") or " and ".join(result["reached"][-2:]))
            write_atomically(json.dumps(results, indent=1, sort_keys=True).encode(), args.out)


if __name__ == "__main__":
    main()
