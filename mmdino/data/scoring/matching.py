"""Which true box each detection takes, by COCO's rules."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from hotcoco.primitives import bbox_iou

from mmdino.data.scoring.records import Array, Detections, Truth, area_of

IOU_THRS = np.linspace(0.5, 0.95, 10)
AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
COCO_LIMIT = 100  # detections of a class in an image that count towards mAP
LIMITS = (COCO_LIMIT, 300, 1000)  # mmdet's


class Overlaps(NamedTuple):
    """Pairs of a detection and a true box of its image, of any class."""

    detections: Array
    boxes: Array
    ious: Array  # with a crowd, the share of the detection that lies in it

    def take(self, chosen: Array) -> "Overlaps":
        return Overlaps(*(part[chosen] for part in self))


class Matches(NamedTuple):
    boxes: Array  # (T, D) the true box that each detection took, or -1
    ignored: Array  # (T, D) whether it is neither right nor wrong, as on a crowd
    ranks: Array  # (D,) how many detections of its class and image come before it
    scored: Array  # (G,) whether a true box counts

    @property
    def hits(self) -> Array:
        """(T, D) the true positives."""
        return (self.boxes >= 0) & ~self.ignored


def detection_limits(fullest: int, limits: Sequence[int] = LIMITS) -> tuple[list[int], int]:
    """Three limits on the detections of a class in an image, and which of them mAP uses.

    AP50, AP75 and the AP of each size use the last. `fullest` is as `fullest_of` gives it.
    """
    limits = sorted(limits)
    if fullest <= COCO_LIMIT and COCO_LIMIT in limits:
        return limits, limits.index(COCO_LIMIT)
    if fullest > COCO_LIMIT:
        limits[2] = max(limits[2], 2 * fullest)
    return limits, 2


def fullest_of(truth: Truth) -> int:
    """The most boxes of one class in one image."""
    groups = _groups(truth.images, truth.labels)[~truth.crowds]
    return int(np.unique(groups, return_counts=True)[1].max(initial=0))


def _groups(images: Array, labels: Array) -> Array:
    return images * (labels.max(initial=0) + 1) + labels


def _xywh(corners: Array) -> Array:
    low, high = np.hsplit(corners.astype(np.float64), 2)
    return np.hstack([low, high - low])


def overlaps(truth: Truth, detections: Detections, least: float) -> Overlaps:
    """Those with an IoU of at least `least`."""
    images = np.intersect1d(truth.images, detections.images)
    spans = (
        np.searchsorted(owners, images, side).tolist()
        for owners in (detections.images, truth.images)
        for side in ("left", "right")
    )
    own, true = _xywh(detections.corners), _xywh(truth.corners)
    parts = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for start, end, first, last in zip(*spans, strict=True):
        ious = bbox_iou(own[start:end], true[first:last], truth.crowds[first:last])
        rows, columns = np.nonzero(ious >= least)
        parts.append((rows + start, columns + first, ious[rows, columns]))
    return Overlaps(*map(np.concatenate, zip(*parts, strict=True)))


def _ranks(groups: Array, scores: Array) -> Array:
    """Within each group, from 0 for the best. Of equal scores the earlier is better."""
    order = np.lexsort((-scores, groups))
    ordered, ranks = groups[order], np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(ordered, ordered)
    return ranks


def ranks_of(detections: Detections) -> Array:
    return _ranks(_groups(detections.images, detections.labels), detections.scores)


def assign(
    pairs: Overlaps, groups: Array, scores: Array, truth: Truth, scored: Array, iou_thrs: Array
) -> Array:
    """(T, D) Each detection in turn, best first, takes the free box that it overlaps most.

    Detections of different `groups` never want the same box, so each round of the loop gives a
    turn to one detection of every group. A box that is not `scored` is a last resort.
    """
    candidates, owners = np.unique(pairs.detections, return_inverse=True)
    turns = _ranks(groups[candidates], scores[candidates])[owners]
    # Of two boxes with one IoU, pycocotools takes the later.
    order = np.lexsort((-pairs.boxes, -pairs.ious, ~scored[pairs.boxes], pairs.detections, turns))
    pairs, turns = pairs.take(order), turns[order]
    least = np.minimum(iou_thrs, 1 - 1e-10)[:, None]
    chosen = np.full((len(least), len(scores)), -1, np.int32)
    is_free = np.ones((len(least), len(scored)), bool)
    for start, end in pairwise([*np.unique(turns, return_index=True)[1], len(turns)]):
        detections, boxes, ious = (part[start:end] for part in pairs)
        firsts = np.flatnonzero(np.diff(detections, prepend=-1))
        places = np.where((ious >= least) & is_free[:, boxes], np.arange(end - start), end)
        best = np.minimum.reduceat(places, firsts, axis=1)
        levels, winners = np.nonzero(best < end)
        taken = boxes[best[levels, winners]]
        chosen[levels, detections[firsts[winners]]] = taken
        is_free[levels, taken] = truth.crowds[taken]  # a crowd is never used up
    return chosen


def match(
    truth: Truth,
    detections: Detections,
    iou_thrs: Sequence[float] | Array = IOU_THRS,
    size: str = "all",
    pairs: Overlaps | None = None,
    ranks: Array | None = None,
) -> Matches:
    """As pycocotools' `evaluate`. A limit on detections changes no match, so `Ranking` applies it.

    Args:
        truth: The G true boxes.
        detections: The D detections.
        iou_thrs: The T least IoUs of a match.
        size: One of `AREAS`. Objects of other sizes are not scored.
        pairs: The `overlaps` down to the least threshold or further, if they are at hand.
        ranks: Those of an earlier match of these detections, if they are at hand.
    """
    thresholds, (low, high) = np.asarray(iou_thrs, np.float64), AREAS[size]
    least = min(thresholds.min(), 1 - 1e-10)
    pairs = overlaps(truth, detections, least) if pairs is None else pairs
    is_same_class = detections.labels[pairs.detections] == truth.labels[pairs.boxes]
    pairs = pairs.take(is_same_class & (pairs.ious >= least))
    scored = ~truth.crowds & (low <= truth.areas) & (truth.areas <= high)
    groups = _groups(detections.images, detections.labels)
    boxes = assign(pairs, groups, detections.scores, truth, scored, thresholds)
    areas = area_of(detections.corners)
    ignored = np.tile((areas < low) | (areas > high), (len(thresholds), 1))
    ignored[boxes >= 0] = ~scored[boxes[boxes >= 0]]
    return Matches(boxes, ignored, ranks_of(detections) if ranks is None else ranks, scored)
