"""All the numbers of a report."""

import numpy as np

from mmdino.apis.detect.detector import SCORE_THR
from mmdino.apis.report.lost_ap import NEAR, lost_ap
from mmdino.apis.report.outcomes import FIRST_MISTAKE, Outcome, confusions, judge
from mmdino.checkpoints.threshold import Threshold
from mmdino.data.scoring import IOU_THRS, Detections, Ranking, Split, match, mean_ap, overlaps
from mmdino.data.scoring.average_precision import by_class_and_score
from mmdino.data.scoring.f1 import F1Curve, Rates
from mmdino.data.scoring.matching import detection_limits, fullest_of, ranks_of
from mmdino.data.scoring.records import Array

SIZES = ("small", "medium", "large")


class Analysis:
    """Of one model's detections on one split. AP runs from 0 to 1, and is NaN with no true box.

    Args:
        split: The images and their true boxes.
        detections: All that the model gave, with no threshold of ours.
        threshold: For all that is not AP. By default the one with the best F1 here.

    Attributes:
        summary: COCO's six kinds of AP, as `mmdino.CocoMetric` logs them.
        precision: (T, C, 101) COCO's precision at each IoU, class and recall.
        class_ap: (C,) over all IoUs.
        boxes: (C,) the true boxes that are scored.
        rates: Precision, recall and F1 of all classes together, at the threshold.
        class_rates: The same, each (C,).
        lost: The AP50 that each kind of error costs.
        outcomes: Of each true box and each detection, at the threshold.
        confusions: The confusion matrix, by (true label, detected label).
    """

    def __init__(
        self, split: Split, detections: Detections, threshold: Threshold | None = None
    ) -> None:
        truth, classes = split.truth, len(split.classes)
        limits, of_map = detection_limits(fullest_of(truth))
        ranks = ranks_of(detections)
        detections, ranks = detections.take(ranks < limits[2]), ranks[ranks < limits[2]]
        self.split, self.detections = split, detections
        self.pairs, order = overlaps(truth, detections, NEAR), by_class_and_score(detections)

        matches = match(truth, detections, pairs=self.pairs, ranks=ranks)
        self.precision = Ranking(truth, detections, matches, classes, limits[2], order).precision()
        for_map = Ranking(truth, detections, matches, classes, limits[of_map], order)
        self.class_ap = for_map.average_precision().mean(0)
        self.summary = {"AP": mean_ap(self.class_ap)}
        self.summary |= {f"AP{n}": mean_ap(self.precision_at(n / 100)) for n in (50, 75)}
        for size in SIZES:
            of_size = match(truth, detections, size=size, pairs=self.pairs, ranks=ranks)
            ranking = Ranking(truth, detections, of_size, classes, limits[2], order)
            self.summary[size] = mean_ap(ranking.average_precision())
        self.lost = lost_ap(truth, detections, matches, self.pairs, classes)

        self.curve = F1Curve(detections, matches)
        self.best = self.curve.best()
        best = (
            Threshold(SCORE_THR, "default") if self.best is None else Threshold(self.best, "split")
        )
        self.threshold = threshold or best
        self.rates = self.curve.at(self.threshold.value)
        self.outcomes = judge(truth, detections, matches, self.pairs, self.threshold.value)
        self.confusions = confusions(truth, detections, self.outcomes)
        found = self.outcomes.of_detections
        hits, wrong = (
            np.bincount(detections.labels[chosen], minlength=classes)
            for chosen in (found == Outcome.RIGHT, found >= FIRST_MISTAKE)
        )
        self.boxes = np.bincount(truth.labels[matches.scored], minlength=classes)
        self.kept = hits + wrong
        self.class_rates = Rates.of(hits, self.kept, self.boxes)

    def precision_at(self, iou: float) -> Array:
        """(C, 101)"""
        return self.precision[np.abs(IOU_THRS - iou).argmin()]

    def swaps(self) -> list[tuple[int, int, int]]:
        """(true label, detected label, count) of the wrong classes, the most frequent first."""
        counts = self.confusions.most_common()
        return [(true, found, n) for (true, found), n in counts if -1 < true != found > -1]

    def worst_images(self) -> list[int]:
        """Those with mistakes, by their number times their share of the image's boxes."""
        found, true, _ = self.outcomes

        def count(owners: Array, chosen: Array) -> Array:
            return np.bincount(owners[chosen], minlength=len(self.split.paths))

        right = count(self.detections.images, found == Outcome.RIGHT)
        wrong = count(self.detections.images, found >= FIRST_MISTAKE)
        wrong += count(self.split.truth.images, true == Outcome.MISSED)
        badness = wrong**2 / np.maximum(1, wrong + right)
        return np.argsort(-badness, kind="stable")[: np.count_nonzero(wrong)].tolist()
