"""How the CPU time of `mmdino init` grows with the number of label files, of 7 boxes each."""

import json
import os
import shutil
from argparse import ArgumentParser
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from mmdino.apis.benchmark.timing import describe_hardware
from mmdino.apis.init.layouts import find_splits
from mmdino.apis.init.survey import survey
from mmdino.data.splitting import HoldOut

BOXES, ORIGINALS = 7, 100
CORNERS = "<xmin>9</xmin><ymin>9</ymin><xmax>590</xmax><ymax>59</ymax>"
OBJECT = f"<object><name>thing</name><difficult>0</difficult><bndbox>{CORNERS}</bndbox></object>"
SIZE = "<size><width>640</width><height>480</height></size>"
SHAPE = {"label": "thing", "points": [[9, 9], [590, 59]], "shape_type": "rectangle"}
LABELS = {
    "yolo": (".txt", "0 0.467969 0.070833 0.907812 0.104167\n" * BOXES),
    "voc": (".xml", f"<annotation>{SIZE}{OBJECT * BOXES}</annotation>"),
    "labelme": (
        ".json",
        json.dumps({"shapes": [SHAPE] * BOXES, "imageWidth": 640, "imageHeight": 480}),
    ),
}


def write_images(folder: Path, count: int) -> None:
    """Links to a few originals. Those of val are others, as copies would be read whole."""
    for number in range(count):
        split = folder / ("train" if number % 5 else "val")
        if number < ORIGINALS:
            split.mkdir(parents=True, exist_ok=True)
            pixels = np.random.default_rng(number).integers(0, 256, (480, 640, 3), np.uint8)
            Image.fromarray(pixels).save(split / f"{number}.jpg")
        else:
            os.link(split / f"{number % ORIGINALS}.jpg", split / f"{number}.jpg")


def write_labels(root: Path, suffix: str, text: str) -> None:
    for split in (root / "images").iterdir():
        (folder := root / "labels" / split.name).mkdir(parents=True)
        for image in split.iterdir():
            (folder / (image.stem + suffix)).write_text(text)


def cpu_seconds() -> float:
    """With those of the processes that read the images' headers."""
    return sum(os.times()[:4])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[20_000, 200_000])
    parser.add_argument("--formats", nargs="+", choices=LABELS, default=list(LABELS))
    args = parser.parse_args()
    print(describe_hardware(torch.device("cpu")))
    for count in args.counts:
        with TemporaryDirectory() as folder:
            write_images((root := Path(folder)) / "images", count)
            for name in args.formats:
                write_labels(root, *LABELS[name])
                start = cpu_seconds()
                splits = find_splits(root, {}, {})
                read = cpu_seconds()
                survey(splits, HoldOut(0.2), skip_bad_images=False)
                checked = cpu_seconds()
                print(
                    f"{name}, {count:,} files: finding and reading {read - start:.1f} s, "
                    f"checking the images {checked - read:.1f} s",
                    flush=True,
                )
                shutil.rmtree(root / "labels")


if __name__ == "__main__":
    main()
