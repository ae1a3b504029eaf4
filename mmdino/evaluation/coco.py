"""COCO box AP with mmdet's numbers and names, computed by hotcoco."""

import io
from collections import Counter
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np
from mmdet.datasets.api_wrappers import COCO
from mmdet.evaluation import CocoMetric as StockCocoMetric
from mmengine.logging import print_log
from numpy.typing import NDArray
from terminaltables import AsciiTable

from mmdino.data.annotations import as_id, in_order
from mmdino.data.reader import read_annotations
from mmdino.errors import InputError, some
from mmdino.registry import METRICS

PRECISIONS = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")
RECALLS = ("AR@100", "AR@300", "AR@1000", "AR_s@1000", "AR_m@1000", "AR_l@1000")
COCO_LIMIT = 100  # detections of a class in an image that count towards mAP

Found = dict[str, Any]  # an image's img_id, bboxes, scores and labels


@METRICS.register_module()
class CocoMetric(StockCocoMetric):
    """Takes stock's options, and leaves it all but `metric="bbox"` with an `ann_file`.

    Labels meet the file's categories by name, and only the images that were tested are scored.
    """

    def __init__(self, ann_file: str | None = None, **options: Any) -> None:
        super().__init__(None, **options)
        if unknown := set(self.metric_items or ()) - {*PRECISIONS, *RECALLS}:
            raise InputError(f"metric_items has {unknown}; it takes {PRECISIONS + RECALLS}.")
        if len(self.proposal_nums) != 3:
            raise InputError(f"proposal_nums must be three limits, not {self.proposal_nums}.")
        self.truth = None if ann_file is None else read_annotations(ann_file, self.backend_args)
        if self.truth is not None:
            self._coco_api = COCO()  # stock asks for each sample's own truth if this is None

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        if self.truth is None:
            return super().compute_metrics(results)
        classes = self.dataset_meta["classes"]
        self.truth.check_classes(classes, trained_on=False)
        self.cat_ids = [self.truth.categories.get(name) for name in classes]
        predictions = [self._in_file(found) for _, found in results]
        if self.metrics != ["bbox"]:
            return self._by_stock(self.truth.as_coco(), predictions)
        if self.outfile_prefix is not None:
            Path(self.outfile_prefix).parent.mkdir(parents=True, exist_ok=True)
            self.results2json(predictions, self.outfile_prefix)
        if self.format_only:
            print_log(f"Results are in {Path(self.outfile_prefix).parent}.", "current")
            return {}

        truth, rows = self._numbered(predictions)
        limits, of_map = self._limits(truth["annotations"])
        truth_api = hotcoco.COCO(truth)
        evaluation = hotcoco.COCOeval(truth_api, truth_api.load_res(rows), "bbox")
        evaluation.params.maxDets = limits
        evaluation.params.iouThrs = np.atleast_1d(self.iou_thrs).tolist()
        evaluation.evaluate()
        evaluation.accumulate()
        arrays: Any = evaluation.eval
        names = [category["name"] for category in truth["categories"]]
        return self._report(arrays["precision"], arrays["recall"], of_map, names)

    def _by_stock(self, truth: dict[str, Any], predictions: list[Found]) -> dict[str, float]:
        self._coco_api.dataset = truth
        with redirect_stdout(io.StringIO()):
            self._coco_api.createIndex()
        self.img_ids = [found["img_id"] for found in predictions]
        self.cat_ids = [-1 - n if key is None else key for n, key in enumerate(self.cat_ids)]
        return super().compute_metrics([({}, found) for found in predictions])

    def _in_file(self, found: Found) -> Found:
        """Less the detections of classes that the file lacks, which COCO's AP does not score."""
        if found["labels"].max(initial=0) >= len(self.cat_ids):
            raise InputError(
                f"The model gave label {found['labels'].max()}, but the data set names only "
                f"{len(self.cat_ids)} classes. Set model.bbox_head.num_classes to match."
            )
        if None not in self.cat_ids:
            return found
        kept = np.array([key is not None for key in self.cat_ids])[found["labels"]]
        return found | {key: found[key][kept] for key in ("bboxes", "scores", "labels")}

    def _numbered(self, predictions: Sequence[Found]) -> tuple[dict[str, Any], NDArray[Any]]:
        """The truth, and rows of (image, x, y, w, h, score, category), with ids counted from 1."""
        assert self.truth is not None
        pictures = {as_id(picture.id): picture for picture in self.truth.pictures}
        tested = [as_id(found["img_id"]) for found in predictions]
        if strangers := [key for key in tested if key not in pictures]:
            raise InputError(f"{self.truth.path} lacks the data set's image {some(strangers)}.")
        # pycocotools breaks ties of score in the order of the images' ids.
        order = in_order(set(tested))
        images = {key: number for number, key in enumerate(order, 1)}
        classes = self.dataset_meta["classes"]
        categories = {c: n for n, c in enumerate(classes, 1) if c in self.truth.categories}
        boxes = ((key, box) for key in order for box in pictures[key].boxes)
        truth = {
            "images": [{"id": number, "width": 0, "height": 0} for number in images.values()],
            "categories": [{"id": number, "name": name} for name, number in categories.items()],
            "annotations": [
                box.as_coco(number, images[key], categories[box.name])
                for number, (key, box) in enumerate(boxes, 1)
                if box.name in categories
            ],
        }
        corners, scores, labels = (
            np.concatenate([found[key] for found in predictions])
            for key in ("bboxes", "scores", "labels")
        )
        owners = np.repeat([images[key] for key in tested], [len(f["scores"]) for f in predictions])
        low, high = np.hsplit(corners.astype(np.float64), 2)
        return truth, np.column_stack([owners, low, high - low, scores, labels + 1])

    def _limits(self, boxes: Sequence[dict[str, Any]]) -> tuple[list[int], int]:
        """Three limits on the detections of a class in an image, and which of them mAP uses."""
        limits = sorted(self.proposal_nums)
        counts = Counter((b["image_id"], b["category_id"]) for b in boxes if not b["iscrowd"])
        most = max(counts.values(), default=0)
        if most <= COCO_LIMIT and COCO_LIMIT in limits:
            return limits, limits.index(COCO_LIMIT)
        if most > COCO_LIMIT:
            limits[2] = max(limits[2], 2 * most)
        print_log(
            f"mAP counts up to {limits[2]} detections of a class in an image, and not COCO's "
            f"{COCO_LIMIT}. The fullest image has {most} boxes of one class.",
            "current",
        )
        return limits, 2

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
        self, precision: NDArray[Any], recall: NDArray[Any], of_map: int, names: Sequence[str]
    ) -> dict[str, float]:
        overall, metrics = self._summary(precision, recall, of_map), {}
        rows: list[list[Any]] = [["class", *overall], ["all", *overall.values()]]
        for index, name in enumerate(names if self.classwise else ()):
            own = precision[:, :, [index]], recall[:, [index]]
            rows.append([name, *self._summary(*own, of_map).values()])
            # Stock logs each class's AP at the highest detection limit, and not at 100.
            values = own[0][..., 0, -1]
            metrics[f"{name}_precision"] = round(values.mean(), 3) if values.max() > -1 else np.nan
        key = "\n-1: there are no true boxes of that kind." * any(-1 in row for row in rows)
        print_log(f"\n{AsciiTable(rows).table}{key}", "current")
        return metrics | {f"bbox_{item}": overall[item] for item in self.metric_items or PRECISIONS}
