"""Train a detector. `mim train mmdino` runs this too."""

import shlex
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from mmdino.cli.faults import plain_errors
from mmdino.cli.run_arguments import add_run_arguments
from mmdino.errors import InputError

if TYPE_CHECKING:
    from mmengine.runner import Runner

LATEST = "auto"


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument(
        "--amp", action="store_true", help="mixed precision: float16 on a GPU, bfloat16 on a CPU"
    )
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate to the total batch"
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const=LATEST,
        metavar="CHECKPOINT",
        help="go on from this checkpoint, or from the work folder's last if there is one",
    )


def run(args: Namespace) -> None:
    from mmdino.cli.run_config import build_runner, check_inputs, config_of
    from mmdino.cli.run_precision import set_precision
    from mmdino.engine import RunFolderHook

    config = config_of(args, "train")
    if args.auto_scale_lr:
        if "base_batch_size" not in (config.get("auto_scale_lr") or {}):
            raise InputError(
                f"--auto-scale-lr needs auto_scale_lr.base_batch_size in {args.config}"
            )
        config.auto_scale_lr.enable = True
    note = set_precision(config, "train", args.precision, args.amp)
    runner = build_runner(config)
    folder_hooks = [hook for hook in runner.hooks if isinstance(hook, RunFolderHook)]
    try:
        for hook in folder_hooks:
            hook.claim(runner)
        if args.resume:
            _resume(runner, args.resume)
        check_inputs(runner, ["train", "val"])
        if note:
            runner.logger.info(note)
        runner.train()
        command = shlex.join(["mmdino", "report", runner.work_dir])
        runner.logger.info(f"To see what the model gets wrong:\n    {command}")
    finally:
        for hook in folder_hooks:
            hook.release()


def _resume(runner: "Runner", source: str) -> None:
    from mmdino.compat.runner import set_start
    from mmdino.engine.ranks import on_first_rank
    from mmdino.engine.runs.folder import WorkFolder

    if source != LATEST and not Path(source).is_dir():
        set_start(runner, source, resume=True)
        return
    folder = runner.work_dir if source == LATEST else source
    if last := on_first_rank(lambda: WorkFolder(folder).last()):
        set_start(runner, str(last), resume=True)
    elif (record := WorkFolder(folder).record) and record.last:
        raise InputError(
            f"The run in {folder} had saved {record.last}, which is gone. Put it back, or leave "
            "out --resume to start again."
        )
    elif source == LATEST:
        runner.logger.info(f"{folder} has no checkpoint to resume, so the run starts.")
    else:
        raise InputError(f"{folder} has no checkpoint to resume.")


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    add_arguments(parser)
    with plain_errors("train"):
        run(parser.parse_args(argv))
