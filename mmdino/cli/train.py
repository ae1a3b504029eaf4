"""`mim train mmdino`."""

from collections.abc import Sequence

from mmengine.runner import find_latest_checkpoint

from mmdino.cli.run_config import build_runner, new_parser, read_config

LATEST = "auto"


def main(argv: Sequence[str] | None = None) -> None:
    parser = new_parser("Train a detector.")
    parser.add_argument("--amp", action="store_true", help="train in mixed precision, on a GPU")
    parser.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate to the total batch"
    )
    parser.add_argument(
        "--resume",
        nargs="?",
        const=LATEST,
        metavar="CHECKPOINT",
        help="go on from this checkpoint, or from the latest in the work folder if there is one",
    )
    args = parser.parse_args(argv)
    config = read_config(args)
    if args.amp:
        config.optim_wrapper.type = "AmpOptimWrapper"
        config.optim_wrapper.setdefault("loss_scale", "dynamic")
    if args.auto_scale_lr:
        if "base_batch_size" not in config.get("auto_scale_lr", {}):
            parser.error(f"--auto-scale-lr needs auto_scale_lr.base_batch_size in {args.config}")
        config.auto_scale_lr.enable = True
    if args.resume:
        checkpoint = (
            find_latest_checkpoint(config.work_dir) if args.resume == LATEST else args.resume
        )
        # With nothing to resume, the run starts as it would have: from `load_from`.
        config.resume = checkpoint is not None
        config.load_from = checkpoint or config.get("load_from")
    build_runner(config).train()
