"""`mim test mmdino`."""

from collections.abc import Sequence

from mmdet.engine.hooks.utils import trigger_visualization_hook
from mmdet.evaluation import DumpDetResults
from mmengine.config import Config

from mmdino.cli.run_config import build_runner, new_parser, plain_errors, read_config


@plain_errors()
def main(argv: Sequence[str] | None = None) -> None:
    parser = new_parser("Evaluate a detector.")
    parser.add_argument("checkpoint", help="a file, a URL or hf://owner/name")
    parser.add_argument("--out", help="a .pkl file to write the predictions to")
    parser.add_argument("--show", action="store_true", help="show each image's detections")
    parser.add_argument("--show-dir", help="draw the detections into WORK_DIR/TIMESTAMP/SHOW_DIR")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each image")
    parser.add_argument(
        "--tta", action="store_true", help="merge with flipped images (needs mmcv's compiled NMS)"
    )
    args = parser.parse_args(argv)
    if args.out and not args.out.endswith((".pkl", ".pickle")):
        parser.error(f"--out must end in .pkl or .pickle, and {args.out} does not")
    config = read_config(args)
    config.load_from, config.resume = args.checkpoint, False
    if args.show or args.show_dir:
        config = trigger_visualization_hook(config, args)
    if args.tta:
        _augment(config)
    runner = build_runner(config, ["test"])
    if args.out:
        runner.test_evaluator.metrics.append(DumpDetResults(args.out))
    runner.test()


def _augment(config: Config) -> None:
    """Use the config's `tta_model` and `tta_pipeline`, or else flips merged by NMS."""
    dataset = config.test_dataloader.dataset
    while "dataset" in dataset:
        dataset = dataset.dataset
    flips = [{"type": "RandomFlip", "prob": chance} for chance in (1.0, 0.0)]
    flipped = {"type": "TestTimeAug", "transforms": [flips, [{"type": "PackDetInputs"}]]}
    dataset.pipeline = config.get("tta_pipeline", [*dataset.pipeline[:-1], flipped])
    merging = {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100}
    wrapper = config.get("tta_model", {"type": "DetTTAModel", "tta_cfg": merging})
    config.model = {**wrapper, "module": config.model}
