"""Write BCCD as large images of small objects: `python benchmarks/mosaics.py BCCD OUT`.

Each is 6 by 6 images, behind a margin that keeps their seams off any grid of tiles. The images that
do not fill a last mosaic are left out.
"""

import json
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from PIL import Image

from mmdino.data.reader import read_annotations

SIDE, CELL, MARGIN = 6, (640, 480), (213, 157)


def write_split(bccd: Path, split: str, out: Path) -> None:
    source = read_annotations(bccd / "annotations" / f"{split}.json")
    size = MARGIN[0] + SIDE * CELL[0], MARGIN[1] + SIDE * CELL[1]
    ids = {name: number for number, name in enumerate(source.categories, 1)}
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    for number in range(len(source.images) // SIDE**2):
        mosaic, name = Image.new("RGB", size, (200, 190, 185)), f"{split}_{number}.jpg"
        for place, image in enumerate(source.images[number * SIDE**2 :][: SIDE**2]):
            x, y = MARGIN[0] + place % SIDE * CELL[0], MARGIN[1] + place // SIDE * CELL[1]
            mosaic.paste(Image.open(bccd / "images" / image.file), (x, y))
            for box in image.boxes:
                moved = box._replace(xywh=(box.xywh[0] + x, box.xywh[1] + y, *box.xywh[2:]))
                boxes.append(moved.as_coco(len(boxes) + 1, number, ids[box.name], False))
        mosaic.save(out / "images" / name, quality=95)
        images.append({"id": number, "file_name": name, "width": size[0], "height": size[1]})
    categories = [{"id": key, "name": name} for name, key in ids.items()]
    content = {"images": images, "annotations": boxes, "categories": categories}
    (out / "annotations" / f"{split}.json").write_text(json.dumps(content))


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("bccd", type=Path)
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    for folder in ("images", "annotations"):
        (args.out / folder).mkdir(parents=True)
    for split in ("train", "val", "test"):
        write_split(args.bccd, split, args.out)


if __name__ == "__main__":
    main()
