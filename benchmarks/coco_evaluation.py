"""Box AP of 5,000 made-up images with 300 detections each: mmdino.CocoMetric against stock's."""

import io
import json
import time
from contextlib import redirect_stdout
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from mmdino.apis.benchmark.timing import describe_hardware
from mmdino.apis.benchmark.workload import make_batch
from mmdino.data.metric import CocoMetric, StockCocoMetric

IMAGES, DETECTIONS, CLASSES = 5000, 300, 80


def make_problem(ann_file: Path) -> list[dict[str, Any]]:
    """A tenth of the detections are near a true box of their class."""
    samples = []
    annotations: list[dict[str, Any]] = []
    for image in range(1, IMAGES + 1):
        truth, found = (
            make_batch(seed, [(48, 64)], CLASSES, boxes)["data_samples"][0].gt_instances
            for seed, boxes in ((image, None), (IMAGES + image, DETECTIONS))
        )
        boxes, labels = found.bboxes * 10, found.labels
        if len(truth):
            near = torch.randint(len(truth), (DETECTIONS // 10,))
            boxes[: len(near)] = truth.bboxes[near] * 10 + torch.rand(len(near), 4) * 10 - 5
            labels[: len(near)] = truth.labels[near]
        for (x1, y1, x2, y2), label in zip((truth.bboxes * 10).tolist(), truth.labels, strict=True):
            box = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1), "iscrowd": 0}
            ids = {"id": len(annotations) + 1, "image_id": image, "category_id": int(label) + 1}
            annotations.append(box | ids)
        scores = torch.rand(DETECTIONS).sort(descending=True).values
        instances = {"bboxes": boxes, "scores": scores, "labels": labels}
        samples.append({"img_id": image, "ori_shape": (480, 640), "pred_instances": instances})
    images = [
        {"id": image, "file_name": f"{image}.jpg", "width": 640, "height": 480}
        for image in range(1, IMAGES + 1)
    ]
    categories = [{"id": label + 1, "name": str(label)} for label in range(CLASSES)]
    content = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    ann_file.write_text(json.dumps(content))
    return samples


def main() -> None:
    torch.manual_seed(0)
    print(describe_hardware(torch.device("cpu")))
    seconds, scores = [], []
    with TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        ann_file = Path(folder, "truth.json")
        samples = make_problem(ann_file)
        for kind in (CocoMetric, StockCocoMetric):
            start, metric = time.perf_counter(), kind(str(ann_file))
            metric.dataset_meta = {"classes": [str(label) for label in range(CLASSES)]}
            metric.process({}, samples)
            scores.append(metric.evaluate(IMAGES))
            seconds.append(time.perf_counter() - start)
    assert scores[0] == scores[1], scores
    print(f"mmdino {seconds[0]:.1f} s, stock {seconds[1]:.1f} s, {seconds[1] / seconds[0]:.1f}x")
    print(f"Both give {scores[0]}")


if __name__ == "__main__":
    main()
