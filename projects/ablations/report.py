"""A study's table and plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from arms import ARMS, Study
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

Curve = list[dict[str, float]]  # the metrics of each epoch
AP = "coco/bbox_mAP"
# The title, the factor and the decimals of each.
MEASURES = {
    AP: ("AP", 100, 1),
    "instability": ("IS", 1, 2),
    "atd": ("ATD(100)", 1, 3),
    "atd_small": ("ATD(100), small", 1, 3),
    "duplicates": ("Duplicates, %", 100, 1),
}


def _values(curves: Sequence[Curve], measure: str) -> NDArray[np.float64]:
    """(seeds, epochs), with NaN where an epoch has no such measure."""
    rows = [[epoch.get(measure, np.nan) for epoch in curve] for curve in curves]
    return np.array(rows) * MEASURES[measure][1]


def _cell(of_seeds: NDArray[np.float64], decimals: int) -> str:
    spread = f" ± {of_seeds.std(ddof=1):.{decimals}f}" if len(of_seeds) > 1 else ""
    return f"{of_seeds.mean():.{decimals}f}{spread}"


def table(study: Study, curves: Mapping[str, Sequence[Curve]]) -> str:
    """Means and standard deviations over the seeds."""
    titles = (MEASURES[measure][0] for measure in study.measures)
    rows = [["Arm", "Final AP", "AP, mean of epochs", *titles]]
    rows.append(["---"] * len(rows[0]))
    for name in study.arms:
        scores = _values(curves[name], AP)
        row = [ARMS[name].label, _cell(scores[:, -1], 1), _cell(scores.mean(1), 1)]
        for measure in study.measures:
            values = _values(curves[name], measure)
            # At the end, instability shows only how far the learning rate has fallen.
            of_seeds = values[:, 1:].mean(1) if measure == "instability" else values[:, -1]
            row.append(_cell(of_seeds, MEASURES[measure][2]))
        rows.append(row)
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def plot(study: Study, curves: Mapping[str, Sequence[Curve]]) -> Figure:
    """Lines are means, and bands reach from the lowest seed to the highest."""
    measures = AP, *study.measures
    figure = Figure((10, 3.4 * len(measures) / 2 + 0.8), layout="constrained")
    panels = figure.subplots(len(measures) // 2, 2).flatten()
    for panel, measure in zip(panels, measures, strict=True):
        for name in study.arms:
            values = _values(curves[name], measure)
            epochs = np.arange(values.shape[1]) + 1
            (line,) = panel.plot(epochs, values.mean(0), label=ARMS[name].label)
            panel.fill_between(
                epochs, values.min(0), values.max(0), color=line.get_color(), alpha=0.15, lw=0
            )
        panel.set(title=MEASURES[measure][0], xlabel="Epoch")
        if measure.startswith("atd"):  # static anchors are far above the rest
            panel.set_yscale("log")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.grid(alpha=0.3)
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncol=4, frameon=False)
    return figure


def write_report(study: Study, curves: Mapping[str, Sequence[Curve]], stem: Path) -> str:
    plot(study, curves).savefig(stem.with_suffix(".png"), dpi=90)
    text = table(study, curves)
    stem.with_suffix(".md").write_text(text, encoding="utf-8")
    return text
