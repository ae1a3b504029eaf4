"""Turn a published checkpoint into a model folder: config.py and model.pth."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", help="a file, a transformers folder, a URL or hf://owner/name")
    parser.add_argument("out_dir", type=Path)
    parser.add_argument(
        "--classes",
        type=Path,
        metavar="FILE",
        help="the annotations that an authors' model was trained on, if they are not COCO's",
    )
    parser.add_argument(
        "--all-classes", action="store_true", help="keep a row for every id, as for COCO's 91"
    )
    parser.add_argument("--ema", action="store_true", help="take an authors' averaged weights")
    parser.add_argument(
        "--dc5", action="store_true", help="the ResNet is dilated, and the file does not say so"
    )
    parser.add_argument(
        "--deim",
        action=BooleanOptionalAction,
        help="whether DEIM trained this D-FINE, which its tensors do not show",
    )
    parser.add_argument(
        "--config", type=Path, help="the config that a checkpoint of mmdet was trained with"
    )
    parser.add_argument("--force", action="store_true", help="replace a model in OUT_DIR")


def run(args: Namespace) -> None:
    from mmdino.apis.convert import convert
    from mmdino.apis.convert.model_folder import CONFIG, WEIGHTS, write_model_folder

    config, weights = args.out_dir / CONFIG, args.out_dir / WEIGHTS
    if not args.force and (config.exists() or weights.exists()):
        raise FileExistsError(f"{args.out_dir} already holds a model. --force replaces it.")
    converted = convert(
        args.source, args.all_classes, args.dc5, args.config, args.classes, args.ema, args.deim
    )
    write_model_folder(converted, args.out_dir)
    model = converted.config.model
    print(
        f"Layout: {converted.layout}. Model: {model.type}, {model.bbox_head.num_classes} classes."
    )
    for assumption in converted.assumed:
        print(f"The file does not record it, so this assumes {assumption}.")
    print(f"Wrote {config} and {weights}.")
