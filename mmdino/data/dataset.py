"""mmdet's COCO data set on our reader."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from typing import Any

from mmdet.datasets import CocoDataset as StockCocoDataset
from mmengine.logging import print_log

from mmdino.data.annotations import Annotations, Id, Picture, as_name
from mmdino.data.image_checks import upright_size
from mmdino.data.reader import collector_paused, read_annotations
from mmdino.errors import InputError, counted, some
from mmdino.registry import DATASETS

MANY = 0.05  # the share of boxes whose loss is worth a warning


@DATASETS.register_module()
class CocoDataset(StockCocoDataset):
    """Takes stock's options. Labels follow `metainfo.classes` by name, or else the file's ids."""

    METAINFO: dict[str, Any] = {}  # noqa: RUF012

    def __init__(self, *args: Any, lazy_init: bool = False, **options: Any) -> None:
        super().__init__(*args, lazy_init=True, **options)
        classes = self._metainfo.get("classes")
        self.lists_classes = classes is not None
        if classes is not None:
            names = [classes] if isinstance(classes, str) else classes
            self._metainfo["classes"] = tuple(map(as_name, names))
        if not lazy_init:
            self.full_init()

    def use_classes(self, classes: Sequence[str], stored_ids: Sequence[Id | None] = ()) -> None:
        """Take a run's classes, and put the file's id for each in `metainfo["category_ids"]`.

        `stored_ids` are a checkpoint's ids for them, which stand in if the file has no categories.
        """
        names = tuple(map(as_name, classes))
        if names != self._metainfo.get("classes"):
            self._metainfo["classes"], self._fully_initialized = names, False
        self.full_init()
        # Not sooner: ConcatDataset, as it is built, refuses parts whose metainfo differs.
        has_ids = any(key is not None for key in self.cat_ids)
        ids = self.cat_ids if has_ids or not stored_ids else stored_ids
        self._metainfo["category_ids"] = tuple(ids)

    @collector_paused()
    def full_init(self) -> None:
        super().full_init()

    def load_data_list(self) -> list[dict[str, Any]]:
        annotations = read_annotations(self.ann_file, self.backend_args)
        classes = self._metainfo.setdefault("classes", tuple(annotations.categories))
        annotations.check_classes(classes, trained_on=not self.test_mode)
        if classes == StockCocoDataset.METAINFO["classes"]:
            self._metainfo.setdefault("palette", StockCocoDataset.METAINFO["palette"])
        self.dummies = annotations.dummies
        self.cat_ids = [annotations.categories.get(name) for name in classes]
        labels = {name: label for label, name in enumerate(classes)}
        records = [self._record(picture, labels) for picture in annotations.pictures]
        self._report(annotations, records)
        return records

    def _record(self, picture: Picture, labels: dict[str, int]) -> dict[str, Any]:
        path = os.path.join(self.data_prefix.get("img") or "", picture.file)  # noqa: PTH118  (may be a URL)
        width, height = picture.size or upright_size(path)
        instances = []
        for box in picture.boxes:
            x, y, w, h = box.xywh
            if box.name in labels and (self.test_mode or min(w, h) >= 1):
                instances.append(
                    {
                        "ignore_flag": int(box.crowd),
                        "bbox": [x, y, x + w, y + h],
                        "bbox_label": labels[box.name],
                    }
                    | ({"mask": box.segmentation} if box.segmentation else {})
                )
        record: dict[str, Any] = {"img_path": path, "img_id": picture.id, "seg_map_path": None}
        if self.return_classes:
            record |= {"text": tuple(labels), "custom_entities": True}
            record["caption_prompt"] = self.caption_prompt
        return record | {"height": height, "width": width, "instances": instances}

    def _report(self, annotations: Annotations, records: list[dict[str, Any]]) -> None:
        classes, notes = self._metainfo["classes"], list(annotations.notes)
        kept = sum(not box["ignore_flag"] for record in records for box in record["instances"])
        counts = annotations.counts()
        unlisted = Counter({name: n for name, n in counts.items() if name not in classes})
        if unlisted:
            notes.append(
                f"Left out {counted(unlisted.total(), 'box')} of classes that the model lacks: "
                f"{some(unlisted)}."
            )
        if specks := counts.total() - unlisted.total() - kept:
            notes.append(f"Left out of training {counted(specks, 'box')} under a pixel across.")
        lost = annotations.dropped + specks
        is_alarming = lost > MANY * (lost + kept) or not (kept or self.test_mode)
        summary = f"{self.ann_file}: {counted(len(records), 'image')}, {counted(kept, 'box')}."
        level = logging.WARNING if is_alarming else logging.INFO
        print_log("\n    ".join([summary, *notes]), "current", level)

    def filter_data(self) -> list[dict[str, Any]]:
        if self.test_mode or self.filter_cfg is None:
            return self.data_list
        least = self.filter_cfg.get("min_size", 0)
        needs_boxes = self.filter_cfg.get("filter_empty_gt", False)
        kept = [
            record
            for record in self.data_list
            if min(record["width"], record["height"]) >= least
            and (record["instances"] or not needs_boxes)
        ]
        if not kept:
            raise InputError(f"filter_cfg={self.filter_cfg} leaves no image of {self.ann_file}.")
        if left_out := len(self.data_list) - len(kept):
            print_log(
                f"filter_cfg={self.filter_cfg} left out {counted(left_out, 'image')}.", "current"
            )
        return kept
