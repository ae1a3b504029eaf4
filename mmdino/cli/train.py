"""`mim train mmdino`."""

from collections.abc import Sequence
from pathlib import Path

from mmengine.device import get_device

from mmdino.checkpoints.sources import latest_checkpoint
from mmdino.cli.run_config import build_runner, new_parser, plain_errors, read_config

LATEST = "auto"


@plain_errors()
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
    cannot_mix = config.optim_wrapper.get("type") == "AmpOptimWrapper" and get_device() == "cpu"
    if cannot_mix:
        config.optim_wrapper.type = "OptimWrapper"
        for option in ("loss_scale", "dtype", "use_fsdp"):
            config.optim_wrapper.pop(option, None)
    if args.auto_scale_lr:
        if "base_batch_size" not in config.get("auto_scale_lr", {}):
            parser.error(f"--auto-scale-lr needs auto_scale_lr.base_batch_size in {args.config}")
        config.auto_scale_lr.enable = True
    if args.resume:
        latest = latest_checkpoint(Path(config.work_dir))
        checkpoint = (latest and str(latest)) if args.resume == LATEST else args.resume
        # With nothing to resume, the run starts as it would have: from `load_from`.
        config.resume = checkpoint is not None
        config.load_from = checkpoint or config.get("load_from")
    runner = build_runner(config, ["train", "val"])
    if cannot_mix:
        runner.logger.info("Mixed precision needs a GPU, so this run is in float32.")
    runner.train()
