"""The arguments that `mim train` and `mim test` share, which are those of mmdet's tools."""

import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from mmengine.config import Config, DictAction
from mmengine.registry import RUNNERS
from mmengine.runner import Runner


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
    config.merge_from_dict({"launcher": args.launcher, **(args.cfg_options or {})})
    default = str(Path("work_dirs", Path(args.config).stem))
    config.work_dir = args.work_dir or config.get("work_dir") or default
    return config


def build_runner(config: Config) -> Runner:
    return RUNNERS.build(config) if "runner_type" in config else Runner.from_cfg(config)
