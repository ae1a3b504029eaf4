"""Detect objects in images, and write labelled pictures and COCO-format results."""

from argparse import ArgumentParser, Namespace
from itertools import count
from pathlib import Path

from tqdm import tqdm


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a model folder, a work folder, or a name such as detr-r50")
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE_OR_FOLDER")
    parser.add_argument(
        "--out", type=Path, help="an empty or new folder (work_dirs/detect/1, then 2, and so on)"
    )
    parser.add_argument("--score-thr", type=float, help="the least score kept (0.3)")
    parser.add_argument("--one-label", action="store_true", help="keep each box's best class only")
    parser.add_argument(
        "--explain", action="store_true", help="also draw how the best boxes were found"
    )
    parser.add_argument("--device", help="cpu, cuda, cuda:1... (the GPU if there is one)")


def run(args: Namespace) -> None:
    from mmdino.inference import Detector
    from mmdino.inference.images import list_images
    from mmdino.inference.report import RESULTS, Report

    runs = Path("work_dirs", "detect")
    out = args.out or next(path for n in count(1) if not (path := runs / str(n)).exists())
    if out.exists() and any(out.iterdir()):
        raise FileExistsError(f"{out} is not empty. Name a new folder as --out.")
    images = list(list_images(args.images, skipped=runs))
    detector = Detector(
        args.model, score_thr=args.score_thr, one_label_per_box=args.one_label, device=args.device
    )
    report, unread = Report(detector.classes), []
    out.mkdir(parents=True, exist_ok=True)
    try:
        for path, name in tqdm(images, desc="Detecting", unit="image"):
            try:
                found = detector(path)
            except (OSError, ValueError) as error:
                unread.append(str(error))
                continue
            report.add(path, found)
            found.draw().save(_unused(out / name, ""), quality=90)
            if args.explain:
                detector.explain(found.image).save(_unused(out / name, "_explained"), quality=90)
    finally:
        report.write(out / RESULTS)
    print(
        f"{len(report.annotations)} detections in {len(report.images)} images by {detector.weights}"
    )
    print(f"Pictures and {RESULTS}: {out}")
    if unread:
        raise ValueError("\n".join([f"{len(unread)} images were left out:", *unread]))


def _unused(path: Path, tag: str) -> Path:
    """Images of two folders, or of two formats, may share a name."""
    path.parent.mkdir(parents=True, exist_ok=True)
    names = (f"{path.stem}{f'_{n}' if n > 1 else ''}{tag}.jpg" for n in count(1))
    return next(free for name in names if not (free := path.with_name(name)).exists())
