"""The places where the labels are likelier than elsewhere to be what is wrong."""

from typing import NamedTuple

import numpy as np

from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.outcomes import FIRST_MISTAKE, Outcome
from mmdino.data.scoring import Detections, overlaps
from mmdino.data.scoring.records import Array

SURE = 0.25  # a sure detection outscores this share of the right ones
RELIABLE = 0.8  # the least recall of a class whose misses are worth a look
FAINT = 0.25  # of the threshold: lower scores are no sign of an object
SAME_OBJECT = 0.3  # the least IoU with a label of its class at which a detection does not lack one
SAME_PLACE = 0.9  # the least IoU of two labels of one object


class Suspect(NamedTuple):
    kind: str
    image: int
    corners: Array  # where to look
    detection: int | None
    boxes: tuple[int, ...]  # the true boxes in question


def _contradicted(analysis: Analysis) -> list[Suspect]:
    """Sure detections that the labels call wrong, the surest first."""
    (found, _, partners), detections = analysis.outcomes, analysis.detections
    if not (right := detections.scores[found == Outcome.RIGHT]).size:
        return []
    kinds = {Outcome.EXTRA: "unlabelled", Outcome.CLASS: "class", Outcome.LOOSE: "box"}
    is_sure = detections.scores >= np.quantile(right, SURE)
    # A model that is mostly wrong when it is sure says nothing of the labels.
    if (is_sure & (found >= FIRST_MISTAKE)).sum() > (is_sure & (found == Outcome.RIGHT)).sum():
        return []
    pairs = analysis.pairs
    is_own = detections.labels[pairs.detections] == analysis.split.truth.labels[pairs.boxes]
    is_second_guess = (
        is_own & (pairs.ious >= SAME_OBJECT) & (found[pairs.detections] == Outcome.EXTRA)
    )
    is_sure[pairs.detections[is_second_guess]] = False
    chosen, suspects = np.flatnonzero(is_sure & np.isin(found, list(kinds))), []
    for row in chosen[np.argsort(-detections.scores[chosen], kind="stable")].tolist():
        boxes = (int(partners[row]),) if partners[row] >= 0 else ()
        both = np.vstack([detections.corners[row], analysis.split.truth.corners[list(boxes)]])
        corners = np.concatenate([both[:, :2].min(0), both[:, 2:].max(0)])
        suspects.append(
            Suspect(kinds[found[row]], int(detections.images[row]), corners, row, boxes)
        )
    return suspects


def _stray(analysis: Analysis) -> list[Suspect]:
    """Missed boxes with hardly a detection near, of classes that are seldom missed. Large first."""
    truth, pairs = analysis.split.truth, analysis.pairs
    is_stray = analysis.outcomes.of_boxes == Outcome.MISSED
    is_stray &= analysis.class_rates.recall[truth.labels] >= RELIABLE
    is_sign = analysis.detections.scores[pairs.detections] > FAINT * analysis.threshold.value
    is_stray[pairs.boxes[is_sign]] = False
    rows = sorted(np.flatnonzero(is_stray).tolist(), key=lambda row: -truth.areas[row])
    return [Suspect("stray", int(truth.images[n]), truth.corners[n], None, (n,)) for n in rows]


def _doubled(analysis: Analysis) -> list[Suspect]:
    """Two labels in one place, unless the model finds both, as it would a thing of two classes."""
    truth, true = analysis.split.truth, analysis.outcomes.of_boxes
    pairs = overlaps(truth, Detections(truth.images, truth.corners, true, truth.labels), SAME_PLACE)
    first, second = pairs.detections, pairs.boxes
    chosen = (first < second) & ~truth.crowds[first] & ~truth.crowds[second]
    are_found = (true[first] == Outcome.RIGHT) & (true[second] == Outcome.RIGHT)
    chosen &= ~are_found | (truth.labels[first] == truth.labels[second])
    both = zip(first[chosen].tolist(), second[chosen].tolist(), strict=True)
    return [Suspect("twice", int(truth.images[a]), truth.corners[a], None, (a, b)) for a, b in both]


def find_suspects(analysis: Analysis) -> dict[str, list[Suspect]]:
    """By kind, the likeliest of each first."""
    suspects = [*_contradicted(analysis), *_stray(analysis), *_doubled(analysis)]
    kinds = ("unlabelled", "class", "box", "stray", "twice")
    by_kind = {kind: [each for each in suspects if each.kind == kind] for kind in kinds}
    return {kind: group for kind, group in by_kind.items() if group}
