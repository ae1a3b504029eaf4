"""Detections of many images, as COCO JSON."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset

from mmdino.conversion.classes import COCO_IDS
from mmdino.inference.results import Found

RESULTS = "results.json"


class Report:
    """The file is a COCO data set, whose `annotations` are also a COCO results list."""

    def __init__(self, classes: Sequence[str]) -> None:
        is_coco = tuple(classes) == CocoDataset.METAINFO["classes"]
        self.ids = COCO_IDS if is_coco else list(range(len(classes)))
        self.categories = [{"id": i, "name": n} for i, n in zip(self.ids, classes, strict=True)]
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add(self, path: Path, found: Found) -> None:
        image_id, (height, width) = len(self.images) + 1, found.image.shape[:2]
        self.images.append(
            {"id": image_id, "file_name": path.as_posix(), "width": width, "height": height}
        )
        for (x1, y1, x2, y2), score, label in zip(
            found.boxes.tolist(), found.scores.tolist(), found.labels, strict=True
        ):
            self.annotations.append(
                {
                    "id": len(self.annotations) + 1,
                    "image_id": image_id,
                    "category_id": self.ids[label],
                    "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                    "area": round((x2 - x1) * (y2 - y1), 2),
                    "iscrowd": 0,
                    "score": round(score, 5),
                }
            )

    def write(self, path: Path) -> None:
        parts = ("images", "categories", "annotations")
        path.write_text(json.dumps({part: getattr(self, part) for part in parts}))
