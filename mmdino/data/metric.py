"""COCO box AP with mmdet's numbers and names, computed by hotcoco."""

import copy
import io
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout
from itertools import count
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np
from mmdet.datasets import CocoDataset
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric as StockCocoMetric
from mmengine.logging import print_log
from numpy.typing import NDArray
from terminaltables import AsciiTable

from mmdino.compat.mmdet_fields import set_truth
from mmdino.data.annotations import Annotations, Id, as_id, in_order
from mmdino.data.coco_categories import COCO_IDS
from mmdino.data.reader import read_annotations
from mmdino.data.scoring.matching import COCO_LIMIT, detection_limits
from mmdino.errors import InputError, some
from mmdino.registry import METRICS

PRECISIONS = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")
RECALLS = ("AR@100", "AR@300", "AR@1000", "AR_s@1000", "AR_m@1000", "AR_l@1000")

Prediction = dict[str, Any]  # an image's img_id, bboxes, scores and labels


def _as_rows(images: Sequence[int], predictions: Sequence[Prediction]) -> NDArray[Any]:
    """Rows of (image, x, y, width, height, score, category)."""
    corners, scores, labels = (
        np.concatenate([prediction[key] for prediction in predictions])
        for key in ("bboxes", "scores", "labels")
    )
    owners = np.repeat(images, [len(prediction["scores"]) for prediction in predictions])
    low, high = np.hsplit(corners.astype(np.float64), 2)
    return np.column_stack([owners, low, high - low, scores, labels + 1])


@METRICS.register_module()
class CocoMetric(StockCocoMetric):
    """Takes stock's options, and leaves it all but `metric="bbox"` with an `ann_file`.

    Labels meet the file's categories by name, and only the images that were tested are scored.

    Args:
        labels: Those of the data set, if `ann_file` stands for a label file to each image.
        img_prefix: That data set's folder of images.
    """

    def __init__(
        self,
        ann_file: str | None = None,
        labels: Mapping[str, Any] | None = None,
        img_prefix: str | None = None,
        **options: Any,
    ) -> None:
        super().__init__(None, **options)
        if unknown := set(self.metric_items or ()) - {*PRECISIONS, *RECALLS}:
            raise InputError(f"metric_items has {unknown}; it takes {PRECISIONS + RECALLS}.")
        if len(self.proposal_nums) != 3:
            raise InputError(f"proposal_nums must be three limits, not {self.proposal_nums}.")
        self.truth: Annotations | None = None
        if ann_file is None:
            return
        self.truth = read_annotations(ann_file, self.backend_args, img_prefix, labels)
        set_truth(self, COCO())  # stock asks for each sample's own truth if this is None
        if "segm" in self.metrics and not self.format_only:
            images = self.truth.images
            if bare := [p.file for p in images if not all(b.segmentation for b in p.boxes)]:
                raise InputError(
                    f"The metric 'segm' needs masks, and {ann_file} has boxes with no "
                    f"'segmentation' in {some(bare)}."
                )

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        if self.truth is None:
            return super().compute_metrics(results)
        classes, predictions = (
            self.dataset_meta["classes"],
            [prediction for _, prediction in results],
        )
        self.truth.check_classes(classes, trained_on=False)
        if (label := max(f["labels"].max(initial=0) for f in predictions)) >= len(classes):
            raise InputError(
                f"The model gave label {label}, but the data set names only {len(classes)} "
                "classes. Set model.bbox_head.num_classes to match."
            )
        if self.outfile_prefix is not None:
            Path(self.outfile_prefix).parent.mkdir(parents=True, exist_ok=True)
            self.cat_ids = self._ids_to_write(self.truth)
            self.results2json(predictions, self.outfile_prefix)
        if self.format_only:
            print_log(f"Results are in {Path(self.outfile_prefix).parent}.", "current")
            return {}

        truth, images = self._numbered(self.truth, results)
        if self.metrics != ["bbox"]:
            return self._by_stock(truth, images, predictions)
        limits, of_map = self._limits(truth["annotations"])
        truth_api = hotcoco.COCO(truth)
        rows = _as_rows(images, predictions)
        evaluation = hotcoco.COCOeval(truth_api, truth_api.load_res(rows), "bbox")
        evaluation.params.maxDets = limits
        evaluation.params.iouThrs = np.atleast_1d(self.iou_thrs).tolist()
        evaluation.evaluate()
        evaluation.accumulate()
        arrays: Any = evaluation.eval
        scored = {n: name for n, name in enumerate(classes) if name in self.truth.categories}
        return self._report(arrays["precision"], arrays["recall"], of_map, scored)

    def _ids_to_write(self, truth: Annotations) -> list[Id]:
        """An id for every class: the file's, else the training file's, else one that is free."""
        classes = tuple(self.dataset_meta["classes"])
        ids = {name: key for name, key in truth.categories.items() if key is not None}
        lacking = [name for name in classes if name not in truth.categories]
        trained = self.dataset_meta.get("category_ids") or ()
        if all(key is None for key in trained) and classes == CocoDataset.METAINFO["classes"]:
            trained = COCO_IDS
        taken = set(ids.values())
        for name, key in zip(classes, trained, strict=False):
            if name not in ids and key is not None and key not in taken:
                ids[name] = key
        free = count(1 + max((key for key in ids.values() if isinstance(key, int)), default=-1))
        ids |= {name: next(free) for name in classes if name not in ids}
        if lacking:
            written = some([f"{name} as {ids[name]!r}" for name in lacking], 100)
            message = f"{truth.path} has no id for some classes, so the results give {written}."
            print_log(message, "current", logging.WARNING)
        return [ids[name] for name in classes]

    def _numbered(self, truth: Annotations, results: Sequence[Any]) -> tuple[Any, list[int]]:
        """The tested images' truth, and each result's image in it. All ids count from 1.

        A class that the file lacks gets a category with no boxes, which COCO's AP passes over.
        """
        entries = {as_id(image.id): image for image in truth.images}
        tested = [as_id(prediction["img_id"]) for _, prediction in results]
        if strangers := [key for key in tested if key not in entries]:
            raise InputError(f"{truth.path} lacks the data set's image {some(strangers)}.")
        sizes = {key: sample for key, (sample, _) in zip(tested, results, strict=True)}
        # pycocotools breaks ties of score in the order of the images' ids.
        images = {key: number for number, key in enumerate(in_order(sizes), 1)}
        categories = {name: number for number, name in enumerate(self.dataset_meta["classes"], 1)}
        boxes = ((key, box) for key in images for box in entries[key].boxes)
        has_masks = "segm" in self.metrics
        content = {
            "info": {},
            "images": [
                {"id": number} | {side: int(sizes[key][side]) for side in ("width", "height")}
                for key, number in images.items()
            ],
            "categories": [{"id": number, "name": name} for name, number in categories.items()],
            "annotations": [
                box.as_coco(number, images[key], categories[box.name], has_masks)
                for number, (key, box) in enumerate(boxes, 1)
                if box.name in categories
            ],
        }
        return content, [images[key] for key in tested]

    def _by_stock(
        self, truth: dict[str, Any], images: list[int], predictions: list[Prediction]
    ) -> dict[str, float]:
        scorer = copy.copy(self)
        scorer.outfile_prefix = None  # its files would have our numbers for ids
        scorer.img_ids, scorer.cat_ids = images, [entry["id"] for entry in truth["categories"]]
        index = COCO()
        index.dataset = truth
        set_truth(scorer, index)
        with redirect_stdout(io.StringIO()):
            index.createIndex()
        pairs = zip(images, predictions, strict=True)
        results: list[Any] = [({}, prediction | {"img_id": image}) for image, prediction in pairs]
        return StockCocoMetric.compute_metrics(scorer, results)

    def _limits(self, boxes: Sequence[dict[str, Any]]) -> tuple[list[int], int]:
        """Three limits on the detections of a class in an image, and which of them mAP uses."""
        counts = Counter((b["image_id"], b["category_id"]) for b in boxes if not b["iscrowd"])
        most = max(counts.values(), default=0)
        limits, of_map = detection_limits(most, self.proposal_nums)
        if most > COCO_LIMIT or COCO_LIMIT not in limits:
            print_log(
                f"mAP counts up to {limits[2]} detections of a class in an image, and not COCO's "
                f"{COCO_LIMIT}. The fullest image has {most} boxes of one class.",
                "current",
            )
        return limits, of_map

    def _summary(
        self, precision: NDArray[Any], recall: NDArray[Any], of_map: int
    ) -> dict[str, float]:
        """pycocotools' twelve. The arrays end in (classes, area ranges, detection limits)."""
        thresholds = np.atleast_1d(self.iou_thrs)
        parts = [precision[..., 0, of_map]]
        parts += [precision[thresholds == threshold, ..., 0, 2] for threshold in (0.5, 0.75)]
        parts += [precision[..., area, 2] for area in (1, 2, 3)]
        parts += [recall[..., 0, limit] for limit in (0, 1, 2)]
        parts += [recall[..., area, 2] for area in (1, 2, 3)]
        means = (part[part > -1].mean() if (part > -1).any() else -1 for part in parts)
        return {k: round(float(v), 3) for k, v in zip(PRECISIONS + RECALLS, means, strict=True)}

    def _report(
        self, precision: NDArray[Any], recall: NDArray[Any], of_map: int, names: dict[int, str]
    ) -> dict[str, float]:
        overall, metrics = self._summary(precision, recall, of_map), {}
        rows: list[list[Any]] = [["class", *overall], ["all", *overall.values()]]
        for index, name in names.items() if self.classwise else ():
            own = precision[:, :, [index]], recall[:, [index]]
            rows.append([name, *self._summary(*own, of_map).values()])
            # Stock logs each class's AP at the highest detection limit, and not at 100.
            values = own[0][..., 0, -1]
            metrics[f"{name}_precision"] = round(values.mean(), 3) if values.max() > -1 else np.nan
        key = "\n-1: there are no true boxes of that kind." * any(-1 in row for row in rows)
        print_log(f"\n{AsciiTable(rows).table}{key}", "current")
        return metrics | {f"bbox_{item}": overall[item] for item in self.metric_items or PRECISIONS}
