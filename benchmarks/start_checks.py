"""How long reading and checking 100,000 images with 7 boxes each takes, with the files cached."""

import json
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from PIL import Image

from mmdino.apis.benchmark.timing import describe_hardware, timed
from mmdino.data import CocoDataset
from mmdino.engine.dataset_checks import check_files, inspect_files, records_of

IMAGES, ORIGINALS = 100_000, 100
CPU = torch.device("cpu")


def write_export(folder: Path) -> None:
    for number in range(IMAGES):
        if number < ORIGINALS:
            pixels = np.random.default_rng(number).integers(0, 256, (480, 640, 3), np.uint8)
            Image.fromarray(pixels).save(folder / f"{number}.jpg")
        else:
            os.link(folder / f"{number % ORIGINALS}.jpg", folder / f"{number}.jpg")
    size, box = {"width": 640, "height": 480}, {"category_id": 1, "bbox": [9.5, 9.5, 50, 50]}
    content = {
        "images": [{"id": n, "file_name": f"{n}.jpg"} | size for n in range(IMAGES)],
        "annotations": [{"id": n, "image_id": n % IMAGES} | box for n in range(7 * IMAGES)],
        "categories": [{"id": 1, "name": "thing"}],
    }
    (folder / "all.json").write_text(json.dumps(content))


def check(dataset: CocoDataset) -> None:
    records = records_of(dataset)
    print(*check_files(records, inspect_files(dataset, records) or []))


def main() -> None:
    with TemporaryDirectory() as folder:
        write_export(Path(folder))
        dataset = CocoDataset(
            ann_file="all.json",
            data_root=folder,
            data_prefix={"img": ""},
            pipeline=[{"type": "mmdino.LoadImage"}],
            lazy_init=True,
        )
        reading = timed(dataset.full_init, CPU)
        checking = timed(lambda: check(dataset), CPU)
    print(describe_hardware(CPU))
    print(f"Reading the annotations {reading:.1f} s, checking the images {checking:.1f} s")


if __name__ == "__main__":
    main()
