"""Detections of many images, as COCO JSON."""

import json
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset

from mmdino.apis.detect.results import DetectionResult
from mmdino.data.coco_categories import COCO_IDS
from mmdino.utils.files import write_atomically

RESULTS = "results.json"


def category_ids(classes: Sequence[str], stored: Sequence[Any] | None) -> list[Any]:
    """The training file's, and a free one for a class that it lacked; else COCO's, or labels."""
    if not stored or len(stored) != len(classes) or all(key is None for key in stored):
        is_coco = tuple(classes) == CocoDataset.METAINFO["classes"]
        return list(COCO_IDS if is_coco else range(len(classes)))
    free = count(1 + max((key for key in stored if isinstance(key, int)), default=-1))
    return [next(free) if key is None else key for key in stored]


class Report:
    """The file is a COCO data set, whose `annotations` are also a COCO results list."""

    def __init__(self, classes: Sequence[str], ids: Sequence[Any]) -> None:
        self.ids = ids
        self.categories = [{"id": i, "name": n} for i, n in zip(ids, classes, strict=True)]
        self.images: list[dict[str, Any]] = []
        self.annotations: list[dict[str, Any]] = []

    def add(self, path: Path, page: int | None, found: DetectionResult) -> None:
        image_id, (height, width) = len(self.images) + 1, found.image.shape[:2]
        image = {"id": image_id, "file_name": path.as_posix(), "width": width, "height": height}
        rows = zip(found.boxes.tolist(), found.scores.tolist(), found.labels, strict=True)
        annotations = [
            {
                "id": number,
                "image_id": image_id,
                "category_id": self.ids[label],
                "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": round((x2 - x1) * (y2 - y1), 2),
                "iscrowd": 0,
                "score": round(score, 5),
            }
            for number, ((x1, y1, x2, y2), score, label) in enumerate(
                rows, len(self.annotations) + 1
            )
        ]
        self.images.append(image | ({"page": page} if page else {}))
        self.annotations += annotations

    def write(self, path: Path, left_out: Mapping[Path, str]) -> None:
        content = {part: getattr(self, part) for part in ("images", "categories", "annotations")}
        content["left_out"] = [
            {"file_name": p.as_posix(), "reason": r} for p, r in left_out.items()
        ]
        write_atomically(json.dumps(content).encode(), path)
