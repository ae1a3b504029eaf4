"""Score a checkpoint on the config's test set. `mim test mmdino` runs this too."""

from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from mmdino.cli.faults import plain_errors
from mmdino.cli.options import add_view
from mmdino.cli.run_arguments import add_run_arguments
from mmdino.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    add_run_arguments(parser)
    add = parser.add_argument
    add("checkpoint", nargs="?", help="a file, a work folder, a URL or hf://owner/name")
    add("--checkpoint", dest="named", metavar="CHECKPOINT", help="the same, as mim spells it")
    add("--out", help="a .pkl file to write the predictions to")
    add("--show", action="store_true", help="show each image's detections")
    add("--show-dir", help="draw the detections into WORK_DIR/TIMESTAMP/SHOW_DIR")
    add("--wait-time", type=float, default=2, help="seconds to show each image")
    add("--tta", action="store_true", help="merge the detections of flipped or resized images")
    add_view(parser)


def run(args: Namespace) -> None:
    from mmdet.engine.hooks.utils import trigger_visualization_hook

    from mmdino.apis.detect.models import weights_in
    from mmdino.apis.tools.pickles import DumpResults
    from mmdino.cli.run_config import build_runner, check_inputs, config_of
    from mmdino.cli.run_precision import set_precision
    from mmdino.cli.run_views import NO_VIEWS, add_views, set_view
    from mmdino.engine.pairing import PairingHook
    from mmdino.engine.parts import detector_of

    if args.out and not args.out.endswith((".pkl", ".pickle")):
        raise InputError(f"--out must end in .pkl or .pickle, and {args.out} does not.")
    config = config_of(args, "test")
    source = args.checkpoint or args.named or config.work_dir
    if source == config.work_dir and not Path(source).is_dir():
        raise InputError(f"Name a checkpoint, since there is no run in {source}.")
    config.load_from = str(weights_in(Path(source))) if Path(source).is_dir() else source
    config.resume = False
    set_precision(config, "test", args.precision, amp=False)
    pairing = PairingHook(config.pretty_text, overridden=list(args.cfg_options or ()))
    if args.show or args.show_dir:
        config = trigger_visualization_hook(config, args)
    set_view(config, args.size, args.tile, args.tta)
    views = add_views(config) if args.tta else None
    runner = build_runner(config)
    if views:
        if getattr(detector_of(runner), "with_mask", False):
            raise InputError("--tta merges boxes, and this model predicts masks too.")
        runner.logger.info(views)
    elif args.tta:
        runner.logger.warning(NO_VIEWS)
    runner.register_hook(pairing)
    check_inputs(runner, ["test"])
    if args.out:
        dump = DumpResults(args.out)
        dump.dataset_meta = runner.test_evaluator.dataset_meta
        runner.test_evaluator.metrics.append(dump)
    runner.test()


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(description=__doc__)
    add_arguments(parser)
    with plain_errors("test"):
        run(parser.parse_args(argv))
