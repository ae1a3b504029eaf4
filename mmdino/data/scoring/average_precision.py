"""COCO's AP from matches, with a weight for each image if need be."""

import numpy as np

from mmdino.data.scoring.matching import Matches, detection_limits, fullest_of
from mmdino.data.scoring.records import Array, Detections, Truth

RECALLS = np.linspace(0, 1, 101)


def _running(values: Array) -> Array:
    """The sum of the values before each place, and of all."""
    return np.concatenate([[0], np.cumsum(values)])


def mean_ap(values: Array) -> float:
    """Over the classes that have true boxes; NaN if none has."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else np.nan


def by_class_and_score(detections: Detections) -> Array:
    """The order in which AP counts them. Equal scores keep the order of their images."""
    return np.lexsort((-detections.scores, detections.labels))


class Ranking:
    """Detections sorted once, so that AP under other weights of the images is quick.

    Args:
        truth: The true boxes.
        detections: The detections.
        matches: Of those two.
        classes: How many there are, C.
        limit: The detections of a class in an image that count. By default, as for our mAP.
        order: `by_class_and_score` of the detections, if it is at hand.
    """

    def __init__(
        self,
        truth: Truth,
        detections: Detections,
        matches: Matches,
        classes: int,
        limit: int | None = None,
        order: Array | None = None,
    ) -> None:
        if limit is None:
            limits, of_map = detection_limits(fullest_of(truth))
            limit = limits[of_map]
        order = by_class_and_score(detections) if order is None else order
        order = order[matches.ranks[order] < limit]
        self.classes, self.images = classes, detections.images[order]
        self.labels = detections.labels[order]
        self.starts = np.searchsorted(self.labels, np.arange(classes))
        self.true_images = truth.images[matches.scored]
        self.true_labels = truth.labels[matches.scored]
        self.hits = [np.flatnonzero(row[order]) for row in matches.hits]
        self.ignored = [np.flatnonzero(row[order]) for row in matches.ignored]

    def precision(self, weights: Array | None = None) -> Array:
        """(T, C, 101) at each of `RECALLS`, and NaN for a class with no true box.

        `weights` (I,) says how many times each image counts, as in a bootstrap's sample.
        """
        own = np.ones(len(self.images)) if weights is None else weights[self.images]
        true = None if weights is None else weights[self.true_images]
        totals, seen = np.bincount(self.true_labels, true, self.classes), _running(own)
        table = np.zeros((len(self.hits), self.classes, len(RECALLS)))
        # Precision peaks at true positives, so only those are looked at.
        for peaks, hits, ignored in zip(table, self.hits, self.ignored, strict=True):
            labels = self.labels[hits]
            span = self.starts[labels], hits + 1  # from the class's best detection to this one
            before, after = (_running(own[hits])[np.searchsorted(hits, end)] for end in span)
            idle = [_running(own[ignored])[np.searchsorted(ignored, end)] for end in span]
            right, counted = after - before, seen[span[1]] - seen[span[0]] - (idle[1] - idle[0])
            recall = right / np.where(totals > 0, totals, 1)[labels]
            reached = np.searchsorted(RECALLS, recall, "right") - 1
            np.maximum.at(peaks, (labels, reached), right / (counted + np.spacing(1)))
        table = np.maximum.accumulate(table[..., ::-1], -1)[..., ::-1]
        table[:, totals == 0] = np.nan
        return table

    def average_precision(self, weights: Array | None = None) -> Array:
        """(T, C), whose `mean_ap` is COCO's mAP."""
        return self.precision(weights).mean(-1)
