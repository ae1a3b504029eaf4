"""Precision, recall and F1 at each score threshold, over all classes together."""

from typing import NamedTuple

import numpy as np

from mmdino.data.scoring.matching import Matches
from mmdino.data.scoring.records import Array, Detections

IOU = 0.5  # at which a detection counts as right
AS_GOOD = 0.001  # of F1


class Rates(NamedTuple):
    """Numbers, or arrays of them. Precision with no detection is NaN, as is recall with no box."""

    precision: Array
    recall: Array
    f1: Array

    @classmethod
    def of(cls, hits: Array, detections: Array, boxes: Array | int) -> "Rates":
        with np.errstate(invalid="ignore"):
            return cls(hits / detections, hits / boxes, 2 * hits / (detections + boxes))


class F1Curve:
    """`matches` must have `IOU` as their first threshold."""

    def __init__(self, detections: Detections, matches: Matches) -> None:
        counted = ~matches.ignored[0]
        scores = detections.scores[counted].astype(np.float32)
        order = np.argsort(-scores)
        self.scores, self.boxes = scores[order], int(matches.scored.sum())
        self.hits = np.concatenate([[0], np.cumsum(matches.boxes[0, counted][order] >= 0)])

    def at(self, thresholds: float | Array) -> Rates:
        """Only higher scores are kept."""
        kept = np.searchsorted(-self.scores, -np.asarray(thresholds, np.float32))
        return Rates.of(self.hits[kept], kept, self.boxes)

    def best(self) -> float | None:
        """The threshold with the best F1, or None if no detection is right."""
        below = np.append(self.scores[1:], np.float32(0))
        kept = np.flatnonzero(self.scores > below) + 1  # equal scores cannot be parted
        if not self.hits[kept].any():
            return None
        f1 = Rates.of(self.hits[kept], kept, self.boxes).f1
        low, high = (float(scores[kept[f1.argmax()] - 1]) for scores in (below, self.scores))
        # Users read and type it, so it is the roundest number in the gap that is as good.
        middles = (round((low + high) / 2, digits) for digits in range(2, 9))
        return next((x for x in middles if self.at(x).f1 >= f1.max() - AS_GOOD), low)
