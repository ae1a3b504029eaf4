"""How much AP50 each kind of error costs, as TIDE defines it (Bolya et al., arXiv 2008.08115)."""

import numpy as np

from mmdino.data.scoring import Detections, Matches, Ranking, Truth, mean_ap
from mmdino.data.scoring.average_precision import by_class_and_score
from mmdino.data.scoring.f1 import IOU
from mmdino.data.scoring.matching import Overlaps
from mmdino.data.scoring.records import Array

NEAR = 0.1  # the least IoU at which a detection is taken to be of an object
KINDS = ("class", "box", "both", "duplicate", "background", "miss")


def closest(pairs: Overlaps, count: int) -> tuple[Array, Array]:
    """For each of `count` detections, its highest IoU (or 0) and that true box (or -1)."""
    pairs = pairs.take(np.lexsort((pairs.boxes, -pairs.ious, pairs.detections)))
    best = pairs.take(np.unique(pairs.detections, return_index=True)[1])
    ious, boxes = np.zeros(count), np.full(count, -1)
    ious[best.detections], boxes[best.detections] = best.ious, best.boxes
    return ious, boxes


def _diagnose(
    truth: Truth, detections: Detections, matches: Matches, pairs: Overlaps
) -> tuple[Array, Array]:
    """Each detection's place in `KINDS`, and the true box that it would have matched; or -1."""
    pairs, count = pairs.take(matches.scored[pairs.boxes]), len(detections.scores)
    is_same_class = detections.labels[pairs.detections] == truth.labels[pairs.boxes]
    own, own_box = closest(pairs.take(is_same_class), count)
    other, other_box = closest(pairs.take(~is_same_class), count)
    # The first that holds decides.
    tests = {
        "box": (own >= NEAR) & (own <= IOU),
        "class": other >= IOU,
        "duplicate": own >= IOU,
        "background": np.maximum(own, other) <= NEAR,
    }
    kinds = np.select(list(tests.values()), list(map(KINDS.index, tests)), KINDS.index("both"))
    kinds[(matches.boxes[0] >= 0) | matches.ignored[0]] = -1
    is_box, is_class = kinds == KINDS.index("box"), kinds == KINDS.index("class")
    return kinds, np.select([is_box, is_class], [own_box, other_box], -1)


def lost_ap(
    truth: Truth, detections: Detections, matches: Matches, pairs: Overlaps, classes: int
) -> dict[str, float]:
    """For each of `KINDS`, the rise in AP50 if those errors alone were mended.

    `matches` have `IOU` as their first threshold, and `pairs` go down to `NEAR`.
    """
    kinds, targets = _diagnose(truth, detections, matches, pairs)
    base = matches._replace(boxes=matches.boxes[:1], ignored=matches.ignored[:1])
    is_free = matches.scored.copy()
    is_free[base.boxes[base.boxes >= 0]] = False
    # Of the errors that aim at one free box, the best becomes right, and the others are dropped.
    aiming = np.flatnonzero((targets >= 0) & is_free[targets])
    aiming = aiming[np.argsort(-detections.scores[aiming], kind="stable")]
    heirs = aiming[np.unique(targets[aiming], return_index=True)[1]]
    is_free[targets[heirs]] = False
    order, present = by_class_and_score(detections), np.unique(truth.labels[matches.scored])

    def ap50(mended: Matches, labels: Array | None = None) -> float:
        found = detections if labels is None else detections._replace(labels=labels)
        known_order = order if labels is None else None
        ranking = Ranking(truth, found, mended, classes, len(order), known_order)
        # A class whose every box was missed stays in the mean, at 0.
        return mean_ap(np.nan_to_num(ranking.average_precision()[0, present]))

    before, after = ap50(base), {}
    for number, kind in enumerate(KINDS[:-1]):
        boxes, dropped, own = base.boxes.copy(), kinds == number, heirs[kinds[heirs] == number]
        boxes[0, own], dropped[own] = targets[own], False
        labels = detections.labels.copy()
        labels[own] = truth.labels[targets[own]]
        mended = base._replace(boxes=boxes, ignored=base.ignored | dropped)
        after[kind] = ap50(mended, labels if kind == "class" else None)
    after["miss"] = ap50(base._replace(scored=matches.scored & ~is_free))
    return {kind: max(0.0, value - before) for kind, value in after.items()}
