"""mmdet's COCO data set on our reader."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.datasets import CocoDataset as StockCocoDataset
from mmengine.logging import print_log

from mmdino.data.annotations import Annotations, Id, ImageInfo, as_name
from mmdino.data.archives import check_origin
from mmdino.data.image_files import check_files, drop_folders, fill_in_sizes, path_of
from mmdino.data.reader import collector_paused, read_annotations
from mmdino.data.splitting import take_part
from mmdino.errors import InputError, counted, some
from mmdino.registry import DATASETS

MANY = 0.05  # the share of boxes whose loss is worth a warning


@DATASETS.register_module()
class CocoDataset(StockCocoDataset):
    """Takes stock's options. Labels follow `metainfo.classes` by name, or else the file's ids.

    Args:
        labels: How to read an `ann_file` that is a folder of label files, a list of images or a
            data.yaml: its `format`, its `subset`, and whether unlabelled images are `background`.
        split: Use one part of the file, as in `dict(part="val", val_share=0.2)`. An image's name
            decides its part, unless a list `always_train` or `always_val` has it.
        keep_folders: Drop all but this many of the last folders from the file's image names.
        skip_bad_images: Leave out the images that are missing, broken or of the wrong size.
        known_classes: Stop if the file has boxes of a class that is neither one of these nor in
            `metainfo.classes`. By default such boxes are left out.
    """

    METAINFO: dict[str, Any] = {}  # noqa: RUF012

    def __init__(
        self,
        *args: Any,
        labels: Mapping[str, Any] | None = None,
        split: Mapping[str, Any] | None = None,
        keep_folders: int | None = None,
        skip_bad_images: bool = False,
        known_classes: Sequence[str] | None = None,
        lazy_init: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(*args, lazy_init=True, **options)
        self.labels, self.split, self.known_classes = labels, split, known_classes
        self.keep_folders, self.skip_bad_images = keep_folders, skip_bad_images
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
        annotations = self._read()
        classes = self._metainfo.setdefault("classes", tuple(annotations.categories))
        annotations.check_classes(classes, trained_on=not self.test_mode)
        self._check_for_new_classes(annotations)
        # ConcatDataset needs the key in every part if a stock one has it.
        stock = StockCocoDataset.METAINFO
        self._metainfo.setdefault(
            "palette", stock["palette"] if classes == stock["classes"] else None
        )
        self.dummies = annotations.dummies
        self.cat_ids = [annotations.categories.get(name) for name in classes]
        labels = {name: label for label, name in enumerate(classes)}
        records = [self._record(image, labels) for image in annotations.images]
        self._report(annotations, records)
        return records

    def _read(self) -> Annotations:
        if not self.test_mode:
            check_origin(self.ann_file)
        annotations = read_annotations(self.ann_file, self.backend_args, self._folder, self.labels)
        if self.keep_folders is not None:
            drop_folders(annotations, self.keep_folders)
        if self.split is not None:
            annotations = take_part(annotations, self.split)
        if self.skip_bad_images:
            check_files(annotations, self._folder, skip_bad=True)
        if not annotations.images:
            notes = annotations.notes
            raise InputError.of_all(f"No image of {self.ann_file} is left to use.", notes)
        fill_in_sizes(annotations, self._folder)
        return annotations

    @property
    def _folder(self) -> str:
        return self.data_prefix.get("img") or ""

    def _check_for_new_classes(self, annotations: Annotations) -> None:
        if self.known_classes is None:
            return
        known = {*map(as_name, self.known_classes), *self._metainfo["classes"]}
        if new := [repr(name) for name in annotations.counts() if name not in known]:
            raise InputError(
                f"{self.ann_file} has boxes of {some(new)}, which it lacked when the config was "
                "written. Add them to the config's classes, or run `mmdino init` again. To leave "
                "them out, set the data set's known_classes=None."
            )

    def _record(self, image: ImageInfo, labels: dict[str, int]) -> dict[str, Any]:
        assert image.size is not None
        path, (width, height) = path_of(image, self._folder), image.size
        instances = []
        for box in image.boxes:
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
        record: dict[str, Any] = {"img_path": path, "img_id": image.id, "seg_map_path": None}
        if self.return_classes:
            record |= {"text": tuple(labels), "custom_entities": True}
            record["caption_prompt"] = self.caption_prompt
        return record | {"height": height, "width": width, "instances": instances}

    def _report(self, annotations: Annotations, records: list[dict[str, Any]]) -> None:
        classes, notes = self._metainfo["classes"], annotations.remarks()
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
        lost = annotations.dropped + annotations.crowds() + specks
        is_alarming = lost > MANY * (lost + kept) or not (kept or self.test_mode)
        summary = f"{self.ann_file}: {counted(len(records), 'image')}, {counted(kept, 'box')}."
        level = logging.WARNING if is_alarming else logging.INFO
        self.notes = notes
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
