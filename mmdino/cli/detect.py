"""Detect objects in images and videos, and write labelled pictures and COCO-format results."""

import signal
import sys
import threading
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from mmdino.cli.options import add_precision, add_view
from mmdino.errors import InputError, counted, some

LISTED = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", help="a model folder, a work folder, or a name such as detr-r50")
    parser.add_argument("images", nargs="+", type=Path, metavar="FILE_OR_FOLDER")
    parser.add_argument(
        "--out", type=Path, help="an empty or new folder (work_dirs/detect/1, then 2, and so on)"
    )
    parser.add_argument(
        "--score-thr", type=float, help="keep only higher scores (the model's own threshold)"
    )
    parser.add_argument("--one-label", action="store_true", help="keep each box's best class only")
    parser.add_argument(
        "--explain", action="store_true", help="also draw how the best boxes were found"
    )
    add_view(parser)
    add = parser.add_argument
    add("--classes", nargs="+", metavar="NAME", help="keep only these")
    add("--stride", type=int, default=1, metavar="N", help="of a video, take every Nth frame")
    add("--no-labels", action="store_true", help="draw boxes with no text")
    add("--no-pictures", action="store_true", help="write only results.json")
    add("--font", type=Path, metavar="FILE", help="a .ttf or .otf, for names in any script")
    add("--device", help="cpu, cuda, cuda:1... (the GPU if there is one)")
    add_precision(parser)
    add("--cuda-graphs", action="store_true", help="replay the GPU's kernels (untested on a card)")


@contextmanager
def _noting_signals() -> Iterator[list[int]]:
    """The first SIGTERM or Ctrl-C is only noted, so that the image in hand is finished."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        received.append(number)
        if received.count(signal.SIGINT) == 2:
            raise KeyboardInterrupt

    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    handlers = {n: signal.signal(n, note) for n in (signal.SIGTERM, signal.SIGINT) if is_main}
    try:
        yield received
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _new_folder(runs: Path) -> Path:
    """Making the folder claims it, so two commands at once never share one."""
    for number in count(1):
        try:
            (runs / str(number)).mkdir(parents=True)
            break
        except FileExistsError:
            if not runs.is_dir():
                raise
    return runs / str(number)


def run(args: Namespace) -> None:
    from mmdino.apis.detect import Detector
    from mmdino.apis.detect.batch import MUCH_SMALLER, Batch, Output
    from mmdino.apis.detect.detector import NO_EXPLAINED_TILES
    from mmdino.apis.detect.listing import list_images
    from mmdino.apis.detect.report import RESULTS
    from mmdino.apis.drawing import Style

    runs = Path("work_dirs", "detect")
    if args.out and args.out.exists() and any(args.out.iterdir()):
        raise InputError(f"{args.out} is not empty. Name a new folder as --out.")
    if args.stride < 1:
        raise InputError(f"--stride is {args.stride}, but must be 1 or more.")
    style, listing = Style(not args.no_labels, args.font), list_images(args.images, outputs=runs)
    if args.explain and listing.videos:
        raise InputError(f"--explain is for images, and {listing.videos[0].path} is a video.")
    detector = Detector(
        args.model,
        score_thr=args.score_thr,
        one_label_per_box=args.one_label,
        device=args.device,
        precision=args.precision or "float32",
        size=args.size,
        tile=args.tile,
        cuda_graphs=args.cuda_graphs,
    )
    if args.explain and detector.tile:
        raise InputError(f"{NO_EXPLAINED_TILES[:-1]}, with --no-tile.")
    detector([], classes=args.classes)  # refuses a wrong name before a folder is made
    out = args.out or _new_folder(runs)
    batch = Batch(
        detector,
        listing,
        Output(out, not args.no_pictures, args.explain, style, args.stride, args.classes),
    )
    with _noting_signals() as received:
        batch.run(is_stopped=lambda: received)
    report, unit = batch.report, "image" if listing.images else "frame"
    print(
        f"{counted(report.detections, 'detection')} in {counted(report.images, unit)} by "
        f"{detector.weights}\nScore threshold: {detector.threshold}."
    )
    if detector.tile:
        print("Larger images were cut into tiles of {}x{}.".format(*detector.tile))
    elif batch.shrunk and args.tile is None:
        print(
            f"The model saw {counted(batch.shrunk, 'image')} at under 1/{MUCH_SMALLER} of the "
            "size. If it missed small objects, add --tile."
        )
    print(f"{'Pictures and ' * (not args.no_pictures)}{RESULTS}: {out}")
    if listing.skipped:
        print(
            f"Passed over: {some([f'{p} ({why})' for p, why in listing.skipped.items()], LISTED)}"
        )
    if received and batch.done < len(batch.entries):
        name, total = signal.Signals(received[0]).name, counted(len(batch.entries), "file")
        part = listing.failed.get(batch.entries[batch.done].path, "")
        print(f"Stopped by {name} after {batch.done:,} of {total}. {part}".strip(), file=sys.stderr)
        raise SystemExit(128 + received[0])
    if listing.failed:
        raise InputError.of_all(
            f"{counted(len(listing.failed), 'file')} failed:", listing.failed.values()
        )
