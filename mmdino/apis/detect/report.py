"""Detections of many images, as COCO JSON."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, BinaryIO

from mmdet.datasets import CocoDataset

from mmdino.apis.detect.results import DetectionResult
from mmdino.data.coco_categories import COCO_IDS
from mmdino.utils.files import replacing

RESULTS = "results.json"


def category_ids(classes: Sequence[str], stored: Sequence[Any] | None) -> list[Any]:
    """The training file's, and a free one for a class that it lacked; else COCO's, or labels."""
    if not stored or len(stored) != len(classes) or all(key is None for key in stored):
        is_coco = tuple(classes) == CocoDataset.METAINFO["classes"]
        return list(COCO_IDS if is_coco else range(len(classes)))
    free = count(1 + max((key for key in stored if isinstance(key, int)), default=-1))
    return [next(free) if key is None else key for key in stored]


class _Rows:
    """A JSON list in a temporary file, so that a long video's results take no memory."""

    def __init__(self) -> None:
        self.file, self.count = TemporaryFile(), 0  # noqa: SIM115

    def extend(self, rows: Sequence[Mapping[str, Any]]) -> None:
        if rows:
            self.file.write(b", " * bool(self.count) + json.dumps(rows)[1:-1].encode())
            self.count += len(rows)

    def copy_to(self, file: BinaryIO) -> None:
        self.file.seek(0)
        try:
            shutil.copyfileobj(self.file, file)
        finally:
            self.file.seek(0, os.SEEK_END)


class Report:
    """The file is a COCO data set, whose `annotations` are also a COCO results list."""

    def __init__(self, classes: Sequence[str], ids: Sequence[Any]) -> None:
        self.ids = ids
        self.categories = [{"id": i, "name": n} for i, n in zip(ids, classes, strict=True)]
        self._images, self._annotations = _Rows(), _Rows()

    @property
    def images(self) -> int:
        return self._images.count

    @property
    def detections(self) -> int:
        return self._annotations.count

    def add(self, path: Path, found: DetectionResult, place: Mapping[str, Any]) -> None:
        """`place` says where in its file the image is: its page, or its frame and time."""
        image_id, (height, width) = self.images + 1, found.image.shape[:2]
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
            for number, ((x1, y1, x2, y2), score, label) in enumerate(rows, self.detections + 1)
        ]
        self._images.extend([{**image, **place}])
        self._annotations.extend(annotations)

    def write(self, path: Path, left_out: Mapping[Path, str]) -> None:
        reasons = [{"file_name": p.as_posix(), "reason": why} for p, why in left_out.items()]
        rest = json.dumps({"categories": self.categories, "left_out": reasons})
        with replacing(path) as file:
            file.write(b'{"images": [')
            self._images.copy_to(file)
            file.write(b'], "annotations": [')
            self._annotations.copy_to(file)
            file.write(f"], {rest[1:]}".encode())

    def close(self) -> None:
        self._images.file.close()
        self._annotations.file.close()
