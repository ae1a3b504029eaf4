"""True boxes and detections as flat arrays."""

import contextlib
import io

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from mmdino.data.scoring import Detections, Split, Truth
from mmdino.data.scoring.records import area_of

IMAGES, CLASSES = 12, 4


def random_boxes(seed, ties=True):
    """On a coarse grid, so that IoUs tie and meet thresholds. The last class has no true box."""
    rng, count = np.random.default_rng(seed), 90
    low = rng.integers(0, 6, (count, 2)) * 8.0
    corners = np.hstack([low, low + rng.choice([16, 32, 40, 96, 120], (count, 1))])
    images, labels = np.sort(rng.integers(1, IMAGES, count)), rng.integers(0, CLASSES - 1, count)
    areas = area_of(corners) * rng.choice([1, 0.6], count)
    truth = Truth(images, corners, labels, rng.random(count) < 0.1, areas)
    sources = np.sort(rng.integers(0, count, 4 * count))
    moved = corners[sources] + rng.choice([0, 0, 0, 4, -4], (len(sources), 4))
    guesses = np.where(rng.random(len(sources)) < 0.2, sources % CLASSES, labels[sources])
    scores = rng.random(len(sources)).round(1 if ties else 7).astype(np.float32)
    return truth, Detections(images[sources] * (sources > 3), moved, scores, guesses)


def repeated(boxes, weights):
    """With each image as many times as its weight."""
    rows = [np.flatnonzero(boxes.images == n) for n in np.repeat(range(len(weights)), weights)]
    copies = type(boxes)(*(part[np.concatenate(rows)] for part in boxes))
    return copies._replace(images=np.repeat(range(len(rows)), list(map(len, rows))))


def truth_of(*rows):
    """Each is (image, label, corners), and "crowd" after that for one."""
    images, labels, corners = (np.array([row[n] for row in rows]) for n in range(3))
    crowds = np.array([len(row) > 3 for row in rows])
    return Truth(images, corners.astype(float), labels, crowds, area_of(corners))


def detections_of(*rows):
    """Each is (image, label, corners, score)."""
    images, labels, corners, scores = map(np.array, zip(*rows, strict=True))
    return Detections(images, corners.astype(np.float32), scores.astype(np.float32), labels)


def split_of(truth, classes):
    count = truth.images.max() + 1
    paths, listed = [f"{n}.jpg" for n in range(count)], [np.ones(len(classes), bool)] * count
    return Split(list(classes), paths, [(320, 240)] * count, truth, listed, [])


def as_coco(truth, detections):
    """An annotation file's content, and a list of results."""

    def entries(boxes):
        for row, (x1, y1, x2, y2) in enumerate(boxes.corners.tolist()):
            ids = {"image_id": int(boxes.images[row]), "category_id": int(boxes.labels[row])}
            yield row, ids | {"id": row + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}

    count = 1 + max(*truth.images, *detections.images)
    content = {
        "info": {},
        "images": [{"id": n, "width": 999, "height": 999} for n in range(count)],
        "categories": [{"id": n, "name": str(n)} for n in range(CLASSES)],
        "annotations": [
            box | {"iscrowd": int(truth.crowds[row]), "area": truth.areas[row]}
            for row, box in entries(truth)
        ],
    }
    return content, [box | {"score": float(detections.scores[n])} for n, box in entries(detections)]


def by_pycocotools(truth, detections, limit=100):
    """The precision, (T, C, 101, sizes), with NaN for -1."""
    index = COCO()
    index.dataset, results = as_coco(truth, detections)
    with contextlib.redirect_stdout(io.StringIO()):
        index.createIndex()
        evaluation = COCOeval(index, index.loadRes(results), "bbox")
        evaluation.params.maxDets = [limit]
        evaluation.evaluate()
        evaluation.accumulate()
    table = evaluation.eval["precision"][..., 0].swapaxes(1, 2)
    return np.where(table < 0, np.nan, table)
