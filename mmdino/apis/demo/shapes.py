"""A COCO-format data set of discs, squares and triangles, whose colour tells nothing."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

CLASSES = ("disc", "square", "triangle")
SIDE = 128


def write_split(folder: Path, split: str, count: int, seed: int) -> None:
    """Write `folder/split/*.jpg` and `folder/split.json`."""
    rng = np.random.default_rng(seed)
    (folder / split).mkdir(parents=True, exist_ok=True)
    images = []
    annotations: list[dict[str, Any]] = []
    for image_id in range(1, count + 1):
        picture, objects = _draw(rng)
        name = f"{image_id:04}.jpg"
        picture.save(folder / split / name, quality=90)
        images.append({"id": image_id, "file_name": name, "width": SIDE, "height": SIDE})
        for label, x, y, size in objects:
            box = {"bbox": [x, y, size, size], "area": size * size, "iscrowd": 0}
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": label + 1}
            annotations.append(ids | box)
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(CLASSES)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    (folder / f"{split}.json").write_text(json.dumps(content))


def _draw(rng: np.random.Generator) -> tuple[Image.Image, list[tuple[int, int, int, int]]]:
    clouds = Image.fromarray(rng.integers(0, 110, (6, 6, 3), dtype=np.uint8))
    picture = clouds.resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(picture)
    objects: list[tuple[int, int, int, int]] = []
    for _ in range(rng.integers(2, 7)):
        label, size = int(rng.integers(len(CLASSES))), int(rng.integers(18, 48))
        x, y = rng.integers(0, SIDE - size, 2).tolist()
        if any(-size < x - x0 < side and -size < y - y0 < side for _, x0, y0, side in objects):
            continue
        colour, right, bottom = (
            tuple(rng.integers(110, 256, 3).tolist()),
            x + size - 1,
            y + size - 1,
        )
        if CLASSES[label] == "triangle":
            pen.polygon([(x, bottom), (right, bottom), ((x + right) / 2, y)], colour)
        else:
            (pen.ellipse if CLASSES[label] == "disc" else pen.rectangle)(
                [x, y, right, bottom], colour
            )
        objects.append((label, x, y, size))
    return picture, objects
