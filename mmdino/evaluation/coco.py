"""COCO box AP with mmdet's numbers and names, computed by hotcoco."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hotcoco
import numpy as np
from mmdet.evaluation import CocoMetric as StockCocoMetric
from mmengine.logging import print_log
from numpy.typing import NDArray
from terminaltables import AsciiTable

from mmdino.registry import METRICS

PRECISIONS = ("mAP", "mAP_50", "mAP_75", "mAP_s", "mAP_m", "mAP_l")
RECALLS = ("AR@100", "AR@300", "AR@1000", "AR_s@1000", "AR_m@1000", "AR_l@1000")


@METRICS.register_module()
class CocoMetric(StockCocoMetric):
    """Takes stock's options, and leaves it all but `metric="bbox"` with an `ann_file`.

    Labels meet the file's categories by name, so a class that the file lacks shifts no other.
    """

    def __init__(self, ann_file: str | None = None, **options: Any) -> None:
        super().__init__(ann_file, **options)
        self.ann_file = ann_file
        if unknown := set(self.metric_items or ()) - {*PRECISIONS, *RECALLS}:
            raise ValueError(f"metric_items has {unknown}; it takes {PRECISIONS + RECALLS}.")

    @property
    def dataset_meta(self) -> Any:
        return self._dataset_meta

    @dataset_meta.setter
    def dataset_meta(self, meta: Any) -> None:
        """The runner sets this before its first step, so a mismatch costs no training."""
        self._dataset_meta = meta
        if self.ann_file is None:
            return
        classes, categories = meta["classes"], self._coco_api.dataset["categories"]
        in_file = [c["name"] for c in categories if c["name"] in classes]
        if not in_file:
            raise ValueError(f"{self.ann_file} has none of the model's classes, {classes}.")
        if in_file != [name for name in classes if name in in_file]:
            raise ValueError(
                f"metainfo.classes is {tuple(classes)}, but {self.ann_file} has them in the order "
                f"{tuple(in_file)}. CocoDataset labels by the file's order, so detections would "
                "get the wrong names. List them in that order."
            )

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        if self.ann_file is None or self.metrics != ["bbox"]:
            return super().compute_metrics(results)
        classes, dataset = self.dataset_meta["classes"], self._coco_api.dataset
        ids = {category["name"]: category["id"] for category in dataset["categories"]}
        self.cat_ids = [ids.get(name) for name in classes]
        scored = sorted({ids[name] for name in classes if name in ids})
        predictions = [self._in_file(found) for _, found in results]
        if self.outfile_prefix is not None:
            self.results2json(predictions, self.outfile_prefix)
        if self.format_only:
            print_log(f"Results are in {Path(self.outfile_prefix).parent}.", "current")
            return {}

        truth, rows = _numbered(dataset, predictions, self.cat_ids)
        evaluation = hotcoco.COCOeval(truth, truth.load_res(rows), "bbox")
        evaluation.params.catIds = scored
        evaluation.params.maxDets = self.proposal_nums
        evaluation.params.iouThrs = np.atleast_1d(self.iou_thrs).tolist()
        evaluation.evaluate()
        evaluation.accumulate()
        arrays: Any = evaluation.eval
        names = {number: name for name, number in ids.items()}
        return self._report(arrays["precision"], arrays["recall"], [names[i] for i in scored])

    def _in_file(self, found: dict[str, Any]) -> dict[str, Any]:
        """Less the detections of classes that the file lacks, which COCO's AP does not score."""
        if found["labels"].max(initial=0) >= len(self.cat_ids):
            raise ValueError(
                f"The model gave label {found['labels'].max()}, but the data set names only "
                f"{len(self.cat_ids)} classes. Set model.bbox_head.num_classes to match."
            )
        if None not in self.cat_ids:
            return found
        kept = np.array([number is not None for number in self.cat_ids])[found["labels"]]
        return found | {key: found[key][kept] for key in ("bboxes", "scores", "labels")}

    def _summary(self, precision: NDArray[Any], recall: NDArray[Any]) -> dict[str, float]:
        """pycocotools' twelve. The arrays end in (classes, area ranges, detection limits)."""
        limits, thresholds = np.sort(self.proposal_nums), np.atleast_1d(self.iou_thrs)
        parts = [precision[..., 0, limits == 100]]
        parts += [precision[thresholds == threshold, ..., 0, 2] for threshold in (0.5, 0.75)]
        parts += [precision[..., area, 2] for area in (1, 2, 3)]
        parts += [recall[..., 0, limit] for limit in (0, 1, 2)]
        parts += [recall[..., area, 2] for area in (1, 2, 3)]
        means = (part[part > -1].mean() if (part > -1).any() else -1 for part in parts)
        return {k: round(float(v), 3) for k, v in zip(PRECISIONS + RECALLS, means, strict=True)}

    def _report(
        self, precision: NDArray[Any], recall: NDArray[Any], names: Sequence[str]
    ) -> dict[str, float]:
        overall, metrics = self._summary(precision, recall), {}
        rows = [["class", *overall], ["all", *overall.values()]]
        for index, name in enumerate(names if self.classwise else ()):
            own = precision[:, :, [index]], recall[:, [index]]
            rows.append([name, *self._summary(*own).values()])
            # Stock logs each class's AP at the highest detection limit, and not at 100.
            values = own[0][..., 0, -1]
            metrics[f"{name}_precision"] = round(values.mean(), 3) if values.max() > -1 else np.nan
        print_log("\n" + AsciiTable(rows).table, "current")
        return metrics | {f"bbox_{item}": overall[item] for item in self.metric_items or PRECISIONS}


def _numbered(
    dataset: dict[str, Any], predictions: Sequence[dict[str, Any]], categories: Sequence[Any]
) -> tuple[Any, NDArray[Any]]:
    """The truth, and rows of (image, x, y, w, h, score, category), with ids counted from 1.

    An image's id may be text, and pycocotools takes a match with annotation 0 for a miss.
    """
    images = {key: n for n, key in enumerate(sorted(i["id"] for i in dataset["images"]), 1)}
    annotations = [
        {
            "id": number,
            "image_id": images[box["image_id"]],
            "category_id": box["category_id"],
            "bbox": box["bbox"],
            "area": box.get("area", box["bbox"][2] * box["bbox"][3]),
            "iscrowd": int(box.get("iscrowd", 0)),
        }
        for number, box in enumerate(dataset.get("annotations", ()), 1)
        if box["image_id"] in images
    ]
    if strangers := [found["img_id"] for found in predictions if found["img_id"] not in images]:
        raise ValueError(f"The evaluator's ann_file lacks the data set's image {strangers[0]!r}.")
    truth = hotcoco.COCO(
        {
            "images": [{"id": number, "width": 0, "height": 0} for number in images.values()],
            "categories": [{"id": c["id"], "name": c["name"]} for c in dataset["categories"]],
            "annotations": annotations,
        }
    )
    corners, scores, labels = (
        np.concatenate([found[key] for found in predictions])
        for key in ("bboxes", "scores", "labels")
    )
    numbers = [images[found["img_id"]] for found in predictions]
    owners = np.repeat(numbers, [len(found["scores"]) for found in predictions])
    low, high = np.hsplit(corners.astype(np.float64), 2)
    category_ids = np.array([number or 0 for number in categories])[labels]
    return truth, np.column_stack([owners, low, high - low, scores, category_ids])
