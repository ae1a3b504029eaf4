"""Write a trained detector as an ONNX file, checked in ONNX Runtime."""

from argparse import ArgumentParser, Namespace
from importlib.util import find_spec
from pathlib import Path

from mmdino.cli.sizes import image_size
from mmdino.errors import InputError, some


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a model folder, a work folder, or a name such as detr-r50")
    parser.add_argument("out", type=Path, metavar="OUT.onnx")
    parser.add_argument(
        "--size",
        type=image_size,
        help="make a static graph for one image of this size: 640, or WIDTHxHEIGHT",
    )
    parser.add_argument(
        "--score-thr", type=float, help="the threshold for the file's metadata (the model's own)"
    )
    parser.add_argument("--one-label", action="store_true", help="keep each box's best class only")
    parser.add_argument("--force", action="store_true", help="replace OUT.onnx")


def run(args: Namespace) -> None:
    if missing := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise InputError(f"Export needs more packages: pip install {' '.join(missing)}")
    if args.out.exists() and not args.force:
        raise FileExistsError(f"{args.out} exists. --force replaces it.")
    if args.out.is_dir() or not args.out.parent.is_dir():
        raise FileNotFoundError(f"{args.out} must be a file's name, in a folder that exists.")

    from mmdino.apis.detect import Detector
    from mmdino.apis.export.writing import export

    detector = Detector(
        args.model, score_thr=args.score_thr, one_label_per_box=args.one_label, device="cpu"
    )
    print(f"Tracing {detector.weights}. This takes a minute or more.", flush=True)
    agreements, metadata = export(detector, args.out, args.size)
    for agreement in agreements:
        print(f"ONNX Runtime against PyTorch: {agreement}.")
    print(f"Wrote {args.out}.")
    print(f"Its metadata has the score threshold, for the caller to apply: {detector.threshold}.")
    if args.size and (detector.prepare.resize or {}).get("keep_ratio", True):
        print(
            "The model is used to images that keep their proportions, so it may lose accuracy on "
            "those that have to be stretched to {}x{}.".format(*args.size)
        )
    if detector.tile:
        print(
            "The model was validated by tiles of {}x{}. The file detects in one, so the caller has "
            "to cut and join them: see docs/large-images.md.".format(*detector.tile)
        )
    if steps := metadata["other_steps"]:
        print(f"Like resizing, these steps of the test pipeline are the caller's: {some(steps)}.")
