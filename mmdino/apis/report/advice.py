"""What the numbers suggest doing next."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.history import History
from mmdino.apis.report.suspects import Suspect
from mmdino.checkpoints.threshold import Threshold
from mmdino.errors import counted, some

FEW_IMAGES, FEW_BOXES = 50, 20
NOTABLE = 0.02  # the least difference in AP or F1 that is worth a word


class ErrorKind(NamedTuple):
    name: str
    meaning: str
    remedy: str


ERRORS = {
    "class": ErrorKind(
        "Wrong classes",
        "A good box with the wrong class",
        "See which classes are confused. Check their labels, add examples, or merge them.",
    ),
    "box": ErrorKind(
        "Loose boxes",
        "The right class, but an IoU of 0.1 to 0.5",
        "Check that all labels are drawn equally tight. Then train longer, or on larger images.",
    ),
    "both": ErrorKind(
        "Wrong and loose boxes",
        "Near an object, but wrong in class and box",
        "Train longer, or start from weights that were trained for detection.",
    ),
    "duplicate": ErrorKind(
        "Duplicates",
        "A second detection of one object",
        "A DETR learns to avoid them, so train longer. Or remove them by NMS, in model.test_cfg.",
    ),
    "background": ErrorKind(
        "Background",
        "A detection where there is no label",
        "Look for objects that lack a label. If there are none, add images of such background.",
    ),
    "miss": ErrorKind(
        "Misses",
        "An object that no detection comes near, at any score",
        "Look at the worst images. Small objects need larger images, and rare ones more examples.",
    ),
}


class Advice(NamedTuple):
    finding: str
    action: str
    section: str  # the id of the part of the page that shows it


def on_training(history: History, is_finished: bool) -> Iterator[Advice]:
    if bad := [step for step, loss in history.loss.items() if not math.isfinite(loss)]:
        action = "Lower optim_wrapper.optimizer.lr, or warm it up."
        yield Advice(f"The loss stopped being a number at step {bad[0]:,}.", action, "training")
    scores = history.main_score
    if len(scores) < 3:
        return
    peak, last = max(scores, key=lambda step: (scores[step], step)), max(scores)
    earlier = [value for step, value in scores.items() if step <= 0.75 * last]
    if scores[peak] - scores[last] > NOTABLE and peak <= 0.75 * last:
        yield Advice(
            f"Validation AP peaked at {100 * scores[peak]:.1f} at step {peak:,}, and has fallen "
            f"to {100 * scores[last]:.1f}.",
            "The model may be overfitting. More images will help more than more steps.",
            "training",
        )
    elif is_finished and earlier and (gain := scores[last] - max(earlier)) > NOTABLE:
        yield Advice(
            f"Validation AP was still rising at the end, by {100 * gain:.1f} points.",
            "A longer run is likely to score higher.",
            "training",
        )


def _on_classes(analysis: Analysis) -> Iterator[Advice]:
    names, ap = analysis.split.classes, analysis.class_ap
    weak = [label for label in np.argsort(ap) if ap[label] < analysis.summary["AP"] / 2]
    if weak:
        weak.sort(key=lambda label: analysis.boxes[label] < FEW_BOXES)  # the surer findings first
        listed = [
            f"{names[n]} (AP {100 * ap[n]:.1f} on {counted(analysis.boxes[n], 'box')})"
            for n in weak
        ]
        yield Advice(
            f"{counted(len(weak), 'class')} with under half of the mean AP: {some(listed, 3)}.",
            "Every class counts the same in AP, so add examples of these first.",
            "classes",
        )
    for true, found, count in analysis.swaps()[:1]:
        if count >= max(3, 0.1 * analysis.boxes[true]):
            yield Advice(
                f"{count:,} of {counted(analysis.boxes[true], 'box')} of {names[true]} were taken "
                f"for {names[found]}.",
                "Check that the labels tell these two apart consistently.",
                "confusion",
            )


def on_detections(
    analysis: Analysis, suspects: Mapping[str, Sequence[Suspect]], in_use: Threshold | None
) -> Iterator[Advice]:
    """`in_use` is the threshold that `mmdino detect` would take, if that runs this model."""
    summary, best = analysis.summary, analysis.best
    if not len(analysis.detections.scores):
        action = "It needs more training, or a lower score_thr in model.test_cfg."
        yield Advice("The model gave no detections of these classes.", action, "images")
        return
    if best is None:
        action = "The model needs more training, or these labels are not what it was trained for."
        yield Advice("No detection is right, at any score.", action, "images")
        return
    used = (in_use or analysis.threshold).value
    f1, best_f1 = (float(analysis.curve.at(value).f1) for value in (used, best))
    if best_f1 - f1 > NOTABLE:
        yield Advice(
            f"A score threshold of {best:g} gives an F1 of {best_f1:.2f} here, and "
            f"{used:g} gives {f1:.2f}.",
            f"For images like these, detect with {'--score-thr ' * bool(in_use)}{best:g}.",
            "curves",
        )
    kind = max(analysis.lost, key=analysis.lost.__getitem__)
    if (lost := analysis.lost[kind]) >= NOTABLE / 2:
        finding = (
            f"The largest loss, {100 * lost:.1f} points of AP50, is to {ERRORS[kind].name.lower()}."
        )
        yield Advice(finding, ERRORS[kind].remedy, "errors")
    if places := [suspect for group in suspects.values() for suspect in group]:
        images = counted(len({suspect.image for suspect in places}), "image")
        yield Advice(
            f"The labels may be wrong in {counted(len(places), 'place')}, in {images}.",
            "Look at them. Mistakes that you find here are likely in the training set too.",
            "labels",
        )
    yield from _on_classes(analysis)
    if summary["small"] < np.fmax(summary["medium"], summary["large"]) / 2:
        yield Advice(
            f"Objects under 32x32 pixels score only {100 * summary['small']:.1f} AP.",
            "If they matter, train and test on larger images.",
            "summary",
        )
    if (count := len(analysis.split.paths)) < FEW_IMAGES:
        yield Advice(
            f"These figures rest on {counted(count, 'image')}.",
            "Expect them to differ by several points on other images.",
            "summary",
        )
