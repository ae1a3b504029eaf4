"""The arguments that training and testing share, which are those of mmdet's tools."""

from argparse import ArgumentParser

from mmdino.cli.options import Overrides, add_precision


def add_run_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("config", help="a file, or the name of one of mmdino's or mmdet's configs")
    add("--work-dir", help="where logs and results go (work_dirs/CONFIG)")
    add(
        "--cfg-options",
        nargs="+",
        action=Overrides,
        metavar="KEY=VALUE",
        help="override settings, as in train_cfg.max_epochs=3 or key='[a,b]'",
    )
    add("--device", help="cpu, cuda, cuda:1... (the GPU if there is one)")
    add_precision(parser)
    add("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    add("--local-rank", "--local_rank", type=int, default=0)
