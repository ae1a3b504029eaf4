"""COCO's AP, and how much it would vary with another sample of as many images."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from mmdino.data.scoring import Detections, Ranking, Split, detection_limits, match, mean_ap
from mmdino.data.scoring.matching import fullest_of
from mmdino.data.scoring.records import Array

CONFIDENCE = 95  # per cent
AT_50, AT_75 = 0, 5  # places among COCO's IoU thresholds


class Interval(NamedTuple):
    low: float
    high: float

    @classmethod
    def of(cls, resampled: Array) -> "Interval | None":
        """A resample that has no true box has no AP, and is passed over."""
        if not (known := resampled[~np.isnan(resampled)]).size:
            return None
        tail = (100 - CONFIDENCE) / 2
        return cls(*np.percentile(known, [tail, 100 - tail]).tolist())


class Accuracy(NamedTuple):
    """Shares, from 0 to 1."""

    ap: float
    ap50: float
    ap75: float
    resampled: Array  # (resamples,) the AP of each

    @property
    def interval(self) -> Interval | None:
        return Interval.of(self.resampled)

    def gap_to(self, other: "Accuracy") -> tuple[float, Interval | None]:
        """Both had the same resamples, so an image that is hard for both does not widen this."""
        return self.ap - other.ap, Interval.of(self.resampled - other.resampled)


def resamples(images: int, count: int) -> Iterator[Array]:
    """How often each image is drawn in each resample. Every call gives the same."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        yield np.bincount(rng.integers(images, size=images), minlength=images)


def measure(split: Split, detections: Detections, count: int) -> Accuracy:
    """An image's matches do not depend on other images, so they serve all `count` resamples."""
    scored = split.truth, detections, match(split.truth, detections), len(split.classes)
    ranking = Ranking(*scored)
    # As in mmdet's metric, AP50 and AP75 count more detections of an image than AP does.
    limits, _ = detection_limits(fullest_of(split.truth))
    by_iou = Ranking(*scored, limit=limits[-1]).average_precision()
    draws = resamples(len(split.paths), count)
    draws = tqdm(draws, "Resampling", count, leave=False, disable=None)
    resampled = np.array([mean_ap(ranking.average_precision(weights)) for weights in draws])
    ap = mean_ap(ranking.average_precision())
    return Accuracy(ap, mean_ap(by_iou[AT_50]), mean_ap(by_iou[AT_75]), resampled)
