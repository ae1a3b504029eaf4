"""Two drawn images, with each kind of annotation that mmdet's detectors read."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets import CocoDataset
from mmengine.structures import InstanceData
from PIL import Image, ImageDraw

WIDTH, HEIGHT = 160, 128
# Of the first class, which every model has.
BOXES = np.array([[8, 10, 70, 90], [60, 30, 150, 120], [100, 4, 140, 40]], np.float32)


def draw(folder: Path) -> None:
    """Write images, semantic maps, proposals.pkl and coco.json, in which they are also a video."""
    folder.mkdir(parents=True, exist_ok=True)
    images, proposals = [], {}
    annotations: list[dict[str, Any]] = []
    for frame in range(2):
        name, boxes = f"{frame}.jpg", BOXES + 3 * frame
        noise = np.random.default_rng(frame).integers(120, size=(HEIGHT, WIDTH, 3), dtype=np.uint8)
        image, semantic = Image.fromarray(noise), Image.new("L", (WIDTH, HEIGHT), 1)
        for number, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
            triangle = [x1, y2, x2, y2, (x1 + x2) / 2, y1]
            ImageDraw.Draw(image).polygon(triangle, (250, 100 * number, 0))
            ImageDraw.Draw(semantic).polygon(triangle, 0)
            ids = {"id": len(annotations) + 1, "image_id": frame + 1, "instance_id": number}
            shape = {"bbox": [x1, y1, x2 - x1, y2 - y1], "segmentation": [triangle]}
            area = (x2 - x1) * (y2 - y1) / 2
            annotations.append(ids | shape | {"category_id": 1, "area": area, "iscrowd": 0})
        image.save(folder / name)
        semantic.save(folder / f"{frame}.png")
        place = {"video_id": 1, "frame_id": frame, "width": WIDTH, "height": HEIGHT}
        images.append({"id": frame + 1, "file_name": name, **place})
        proposals[str(Path(folder.name, name))] = InstanceData(
            bboxes=boxes + 2, scores=np.ones(len(boxes), np.float32)
        )
    names = CocoDataset.METAINFO["classes"]
    content = {
        "info": {},
        "videos": [{"id": 1, "name": "drawn"}],
        "images": images,
        "annotations": annotations,
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(names)],
    }
    (folder / "coco.json").write_text(json.dumps(content))
    (folder / "proposals.pkl").write_bytes(pickle.dumps(proposals))
