"""True boxes and detections as flat arrays."""

import numpy as np

from mmdino.data.scoring import Detections, Truth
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
