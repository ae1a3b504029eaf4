"""From the command line to a runner."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch import distributed

from mmdino import zoo
from mmdino.apis.detect.views import untiled
from mmdino.cli.safeguards import add_safeguards, is_ours
from mmdino.compat.runner import recast, set_device
from mmdino.config.datasets import datasets_of
from mmdino.config.overrides import apply_overrides
from mmdino.config.text import RunConfig, read_config
from mmdino.data.tiling import OURS_ONLY
from mmdino.engine.checks import ChecksHook
from mmdino.engine.console import BriefStream
from mmdino.engine.op_checks import check_ops
from mmdino.engine.runs.folder import is_runs_own
from mmdino.errors import InputError
from mmdino.utils.heap import keep_freed_memory


def config_of(args: Namespace, stage: str) -> Config:
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    path = zoo.locate(args.config)
    config = recast(read_config(path), RunConfig)
    if is_runs_own(path):  # its folder may have moved since
        config.work_dir = str(path.parent)
    apply_overrides(config, {"launcher": args.launcher, **(args.cfg_options or {})})
    needed = ["model", f"{stage}_dataloader", f"{stage}_cfg"]
    if missing := [key for key in needed if config.get(key) is None]:
        raise InputError(f"{path} cannot {stage}, because it sets no {' or '.join(missing)}.")
    config.work_dir = args.work_dir or config.get("work_dir") or str(Path("work_dirs", path.stem))
    _choose_device(args.device, config.launcher)
    return config


def _choose_device(name: str | None, launcher: str) -> None:
    if name is None:
        if get_device() == "mps":  # it lacks gradients that training needs
            set_device("cpu")
        return
    kind, _, number = name.partition(":")
    usable = {"cpu": 1, "cuda": torch.cuda.device_count(), "mps": torch.backends.mps.is_available()}
    if not (number or "0").isdecimal() or int(number or 0) >= usable.get(kind, 0):
        names = ["cpu", *(f"cuda:{index}" for index in range(usable["cuda"]))]
        raise InputError(f"--device is {name!r}, but this machine has {', '.join(names)}.")
    if number and launcher != "none":
        raise InputError(f"The launcher gives each process its own GPU, so use --device {kind}.")
    if kind == "cuda" and number:
        torch.cuda.set_device(int(number))
    set_device(kind)


def _join_on_the_cpu(config: Config) -> None:
    """mmengine would give each process a GPU, whatever the backend."""
    if not distributed.is_initialized():
        distributed.init_process_group("gloo")
    config.sync_bn = None  # it needs GPUs
    unused = config.get("find_unused_parameters", False)
    wrapper = {"broadcast_buffers": False, "find_unused_parameters": unused}
    config.model_wrapper_cfg = {**(config.get("model_wrapper_cfg") or wrapper), "device_ids": None}


def build_runner(config: Config) -> Runner:
    add_safeguards(config)
    datasets = [each for stage in ("val", "test") for each in datasets_of(config, stage)]
    if not is_ours(config.model) and any(untiled(d.get("pipeline") or ())[1] for d in datasets):
        raise InputError(f"{OURS_ONLY}, and this is a {config.model.get('type')}.")
    if is_ours(config.model) and get_device() == "cpu":
        keep_freed_memory()
    if config.launcher == "pytorch" and get_device() == "cpu":
        _join_on_the_cpu(config)
    console = config.default_hooks.get("console")
    stream: Any = BriefStream(sys.stdout) if console and console.get("brief", True) else sys.stdout
    with redirect_stdout(stream):  # the logger keeps the stream that it was made with
        runner = RUNNERS.build(config) if "runner_type" in config else Runner.from_cfg(config)
    runner.logger.info(f"The full log and the config are in {runner.log_dir}")
    return runner


def check_inputs(runner: Runner, stages: Sequence[str]) -> None:
    stages = [stage for stage in stages if runner.cfg.get(f"{stage}_cfg") is not None]
    hooks = [hook for hook in runner.hooks if isinstance(hook, ChecksHook)]
    for hook in hooks:
        hook.check(runner, stages)
    if not hooks:
        check_ops(runner, stages)
