"""The page's tables, as rows that are ready to print."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.outcomes import BACKGROUND

MOST_IN_MATRIX = 20  # classes
OTHERS = -2  # in place of the label of a class that the matrix has no room for


class ClassRow(NamedTuple):
    name: str
    boxes: int
    kept: int
    ap: float
    ap50: float
    precision: float
    recall: float
    f1: float
    curve: str  # the points of an SVG polygon, 100 by 100


class Cell(NamedTuple):
    detections: int
    share: float  # of its row
    is_right: bool | None  # None where the other classes meet, which may be either


class Matrix(NamedTuple):
    classes: list[str]
    rest: list[str]  # the headings after the classes
    rows: list[list[Cell | None]]  # None where background meets background


def class_rows(analysis: Analysis) -> list[ClassRow]:
    """The weakest first; last, those with detections and no true box. The rest are left out."""
    curves, rows = analysis.precision_at(0.5), []
    for label in np.lexsort((-analysis.boxes, analysis.class_ap)):
        if analysis.boxes[label] or analysis.kept[label]:
            heights = 100 - 100 * np.nan_to_num(curves[label, ::4])
            points = " ".join(f"{4 * n},{height:.0f}" for n, height in enumerate(heights))
            rows.append(
                ClassRow(
                    analysis.split.classes[label],
                    analysis.boxes[label],
                    analysis.kept[label],
                    analysis.class_ap[label],
                    curves[label].mean(),
                    *(rate[label] for rate in analysis.class_rates),
                    curve=f"0,100 {points} 100,100",  # type: ignore[misc]
                )
            )
    return rows


def matrix(analysis: Analysis) -> Matrix:
    """With many classes: those that are most confused with each other, and then with background."""
    mistakes: Counter[int] = Counter()
    for (true, found), count in analysis.confusions.items():
        for label in {true, found} - {BACKGROUND}:
            mistakes[label] += count * (true != found)
    confused = [label for swap in analysis.swaps() for label in swap[:2]]
    ranked = list(dict.fromkeys([*confused, *(label for label, _ in mistakes.most_common())]))
    shown = sorted(ranked[:MOST_IN_MATRIX])
    rest = {OTHERS: f"{len(ranked) - len(shown):,} others"} if len(shown) < len(ranked) else {}
    rest[BACKGROUND] = "background"
    places = {label: place for place, label in enumerate([*shown, *rest])}
    counts = np.zeros((len(places), len(places)), int)
    for labels, count in analysis.confusions.items():
        counts[tuple(places.get(label, places.get(OTHERS)) for label in labels)] += count
    shares = counts / np.maximum(1, counts.sum(1, keepdims=True))
    rows: list[list[Cell | None]] = [
        [
            Cell(
                counts[row, column],
                shares[row, column],
                None if true == found == OTHERS else true == found,
            )
            for found, column in places.items()
        ]
        for true, row in places.items()
    ]
    rows[-1][-1] = None
    return Matrix([analysis.split.classes[label] for label in shown], list(rest.values()), rows)
