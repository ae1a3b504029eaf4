"""The arguments that `mim train` and `mim test` share, which are those of mmdet's tools."""

import os
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

from mmengine.config import Config, DictAction
from mmengine.device import get_device
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch import distributed

from mmdino.cli.overrides import apply_overrides
from mmdino.config_text import FormattedOnce
from mmdino.errors import InputError


def new_parser(description: str) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("config", help="the config file")
    parser.add_argument("--work-dir", help="where logs and results go (work_dirs/CONFIG)")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=DictAction,
        metavar="KEY=VALUE",
        help="override settings, as in train_cfg.max_epochs=3 or key='[a,b]'",
    )
    parser.add_argument("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0)
    return parser


def read_config(args: Namespace) -> Config:
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    config = Config.fromfile(args.config)
    if not Config._is_lazy_import(args.config):
        config = FormattedOnce(config._cfg_dict, config.text, config.filename)
    apply_overrides(config, {"launcher": args.launcher, **(args.cfg_options or {})})
    default = str(Path("work_dirs", Path(args.config).stem))
    config.work_dir = args.work_dir or config.get("work_dir") or default
    return config


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, FloatingPointError) as error:
        raise SystemExit(f"mmdino: {error}") from error


def _add_our_hooks(config: Config) -> None:
    """A stock config whose model became ours gets the safeguards that our own configs have."""
    from mmdino import zoo

    hooks = config.setdefault("default_hooks", {})
    for name, hook in zoo.load("_base_/runtime.py").default_hooks.items():
        if hook.type.startswith("mmdino.") and name not in hooks:
            config.default_hooks[name] = hook
    if (config.default_hooks.checkpoint or {}).get("type") == "CheckpointHook":
        config.default_hooks.checkpoint.type = "mmdino.CheckpointHook"


def _join_on_the_cpu(config: Config) -> None:
    """mmengine would give each process a GPU, whatever the backend."""
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    unused = config.get("find_unused_parameters", False)
    wrapper = {"broadcast_buffers": False, "find_unused_parameters": unused}
    config.model_wrapper_cfg = {**(config.get("model_wrapper_cfg") or wrapper), "device_ids": None}


def build_runner(config: Config, stages: Sequence[str]) -> Runner:
    """A runner whose inputs for these stages have been checked."""
    from mmdino.engine.checks import ChecksHook
    from mmdino.engine.console import BriefStream

    if str(config.model.get("module", config.model)["type"]).startswith("mmdino."):
        _add_our_hooks(config)
    if config.launcher == "pytorch" and get_device() == "cpu":
        _join_on_the_cpu(config)
    console = (config.get("default_hooks") or {}).get("console")
    stream: Any = BriefStream(sys.stdout) if console and console.get("brief", True) else sys.stdout
    with redirect_stdout(stream):  # the logger keeps the stream that it was made with
        runner = RUNNERS.build(config) if "runner_type" in config else Runner.from_cfg(config)
    runner.logger.info(f"The full log and the config are in {runner.log_dir}")
    for hook in runner.hooks:
        if isinstance(hook, ChecksHook):
            hook.check(
                runner, [stage for stage in stages if config.get(f"{stage}_cfg") is not None]
            )
    return runner
