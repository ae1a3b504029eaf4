"""Draw a small data set, train a small DINO on it, and show what it detects."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("work_dirs/demo"),
        help="where the data, the model and the picture go (%(default)s)",
    )


def run(args: Namespace) -> None:
    from mmdino.apis.demo.training import run_demo

    result = run_demo(args.out)
    print(f"COCO AP on {result.images} unseen images: {result.ap:.3f} (AP50 {result.ap50:.3f})")
    print(f"Detections: {result.picture}\nModel and log: {args.out}")
