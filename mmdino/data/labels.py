"""Which class each label of a data set stands for.

mmdet's CocoDataset numbers the listed classes in its file's order, yet reports the list.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset as StockCocoDataset

from mmdino.data.coco_categories import COCO_IDS
from mmdino.data.reader import load_json

COCO_CLASSES = StockCocoDataset.METAINFO["classes"]


def classes_of(dataset: Any) -> tuple[str, ...] | None:
    """As it lists them."""
    metainfo = getattr(dataset, "metainfo", {})
    classes = (metainfo[0] if isinstance(metainfo, list) else metainfo).get("classes")
    return (classes,) if isinstance(classes, str) else classes and tuple(classes)


def numbers_by_file(kind: Any) -> bool:
    """True of mmdet's CocoDataset, and of the subclasses that only list other classes."""
    return getattr(kind, "load_data_list", None) is StockCocoDataset.load_data_list


def in_file_order(
    classes: Sequence[str], file: str | Path, backend_args: dict[str, Any] | None = None
) -> tuple[str, ...]:
    """Those that the file lacks come last."""
    names = (entry["name"] for entry in load_json(file, backend_args)["categories"])
    return tuple(dict.fromkeys([*(name for name in names if name in classes), *classes]))


def classes_by_label(dataset: Any) -> tuple[str, ...] | None:
    """Of a data set with no wrapper."""
    classes = classes_of(dataset)
    if not (classes and numbers_by_file(type(dataset))):
        return classes
    if classes == COCO_CLASSES and tuple(dataset.cat_ids) == tuple(COCO_IDS):
        return classes  # which saves reading COCO's large file again
    return in_file_order(classes, dataset.ann_file, dataset.backend_args)
