"""What a report adds to the predictions: 5,000 made-up images with 300 detections each.

It times all the rest: reading the annotations, the analysis, the pictures and the page.
"""

import json
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from PIL import Image

from mmdino.apis.benchmark.timing import describe_hardware
from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.history import History
from mmdino.apis.report.job import SHOWN
from mmdino.apis.report.page import Subject, render
from mmdino.apis.splits import read_split

IMAGES, DETECTIONS, CLASS_COUNTS = 5000, 300, (80, 1000)
WIDTH, HEIGHT, MEAN_BOXES, STEPS = 640, 480, 7, 100_000


def make_problem(folder: Path, classes: int) -> list[Any]:
    """As with a DETR, most detections lie near an object, and many have another class."""
    rng, rows = np.random.default_rng(0), []
    content: dict[str, list[Any]] = {"images": [], "annotations": []}
    content["categories"] = [{"id": n, "name": f"class {n}"} for n in range(classes)]
    blotches = rng.integers(0, 256, (48, 64, 3), np.uint8)
    Image.fromarray(blotches).resize((WIDTH, HEIGHT)).save(folder / "image.jpg")
    for image in range(IMAGES):
        (folder / f"{image}.jpg").hardlink_to(folder / "image.jpg")
        entry = {"id": image, "file_name": f"{image}.jpg", "width": WIDTH, "height": HEIGHT}
        content["images"].append(entry)
        count = rng.geometric(1 / MEAN_BOXES)
        sizes, labels = 10 + 200 * rng.random((count, 2)), rng.integers(0, classes, count)
        starts = rng.random((count, 2)) * ([WIDTH, HEIGHT] - sizes)
        for box, label in zip(np.hstack([starts, sizes]).tolist(), labels.tolist(), strict=True):
            ids = {"id": len(content["annotations"]), "image_id": image, "category_id": label}
            content["annotations"].append(ids | {"bbox": box})
        near, scores = np.arange(DETECTIONS) % count, rng.random(DETECTIONS) ** 0.3
        scores[count:] *= 0.5
        errors = rng.normal(size=(DETECTIONS, 4)) * np.tile(sizes[near], 2)
        corners = np.hstack([starts, starts + sizes])[near] + errors * 0.25 * (1 - scores[:, None])
        is_right = rng.random(DETECTIONS) < scores
        guesses = np.where(is_right, labels[near], rng.integers(0, classes, DETECTIONS))
        rows.append(np.column_stack([corners, scores, guesses]).astype(np.float32))
    (folder / "all.json").write_text(json.dumps(content))
    return rows


def main() -> None:
    print(describe_hardware(torch.device("cpu")))
    steps = range(50, STEPS, 50)
    history = History({n: 99 / n**0.3 for n in steps}, scores={("coco", "AP"): {STEPS: 0.5}})
    for classes in CLASS_COUNTS:
        with TemporaryDirectory() as name:
            folder, names = Path(name), [f"class {n}" for n in range(classes)]
            rows = make_problem(folder, classes)
            start, cpu_start = time.perf_counter(), time.process_time()
            split = read_split(Config(), names, folder / "all.json")
            analysis = Analysis(split, split.detections(rows))
            subject = Subject("made up", history, weights="none")
            page, _ = render(subject, analysis, lambda path: np.array(Image.open(path)), SHOWN)
            (folder / "index.html").write_bytes(page)
            print(
                f"{classes} classes: {time.perf_counter() - start:.1f} s, of which "
                f"{time.process_time() - cpu_start:.1f} s on a CPU. The page has "
                f"{len(page) / 1e6:.1f} MB, and the AP is {analysis.summary['AP']:.3f}."
            )


if __name__ == "__main__":
    main()
