"""What became of each true box and each detection at one score threshold."""

from collections import Counter
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from mmdino.apis.report.lost_ap import NEAR
from mmdino.data.scoring import Detections, Matches, Truth
from mmdino.data.scoring.f1 import IOU
from mmdino.data.scoring.matching import Overlaps, assign
from mmdino.data.scoring.records import Array

BACKGROUND = -1  # in place of a label


class Outcome(IntEnum):
    RIGHT = 0
    CROWD = 1  # a crowd, or a detection on one
    BELOW = 2  # a detection under the threshold
    CLASS = 3  # a pair that agrees in place, and not in class
    LOOSE = 4  # a pair of one class that overlaps too little
    DUPLICATE = 5  # a detection on a box that another has taken
    EXTRA = 6  # any other detection
    MISSED = 7  # any other true box


FIRST_MISTAKE = Outcome.CLASS


class Outcomes(NamedTuple):
    """Pairs are one to one, so each mistake counts once. The right ones are COCO's matches."""

    of_detections: Array  # (D,)
    of_boxes: Array  # (G,)
    partners: Array  # (D,) the true box of each paired detection, or -1


def judge(
    truth: Truth, detections: Detections, matches: Matches, pairs: Overlaps, threshold: float
) -> Outcomes:
    """`matches` have `IOU` as their first threshold, and `pairs` go down to `NEAR`."""
    is_below = detections.scores.astype(np.float32) <= np.float32(threshold)
    found = np.select([is_below, matches.ignored[0]], [Outcome.BELOW, Outcome.CROWD], Outcome.EXTRA)
    true, partners = (
        np.where(matches.scored, Outcome.MISSED, Outcome.CROWD),
        np.full(len(found), -1),
    )

    def pair_up(boxes: Array, outcome: Outcome) -> None:
        paired = (boxes >= 0) & (found == Outcome.EXTRA)
        partners[paired], found[paired], true[boxes[paired]] = boxes[paired], outcome, outcome

    def among_the_rest(allowed: Array, least: float) -> Array:
        are_free = (found[pairs.detections] == Outcome.EXTRA) & (
            true[pairs.boxes] == Outcome.MISSED
        )
        rest, least_ious = pairs.take(allowed & are_free), np.array([least])
        return assign(
            rest, detections.images, detections.scores, truth, matches.scored, least_ious
        )[0]

    is_same_class = detections.labels[pairs.detections] == truth.labels[pairs.boxes]
    pair_up(matches.boxes[0], Outcome.RIGHT)
    pair_up(among_the_rest(~is_same_class, IOU), Outcome.CLASS)
    on_a_box = pairs.detections[(pairs.ious >= IOU) & matches.scored[pairs.boxes]]
    found[on_a_box[found[on_a_box] == Outcome.EXTRA]] = Outcome.DUPLICATE
    pair_up(among_the_rest(is_same_class, NEAR), Outcome.LOOSE)
    return Outcomes(found, true, partners)


def confusions(
    truth: Truth, detections: Detections, outcomes: Outcomes
) -> Counter[tuple[int, int]]:
    """Counts by (true label, detected label). What has no partner at `IOU` meets `BACKGROUND`."""
    found, true, partners = outcomes
    kept = ~np.isin(found, [Outcome.BELOW, Outcome.CROWD])
    is_paired = np.isin(found, [Outcome.RIGHT, Outcome.CLASS])
    rows = np.where(is_paired, truth.labels[partners], BACKGROUND)
    missed = truth.labels[np.isin(true, [Outcome.LOOSE, Outcome.MISSED])].tolist()
    counts = Counter(zip(rows[kept].tolist(), detections.labels[kept].tolist(), strict=True))
    return counts + Counter((label, BACKGROUND) for label in missed)
