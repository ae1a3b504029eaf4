"""Line charts as SVG. Their legends are HTML, so users' names never pass through matplotlib."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import style, ticker
from matplotlib.figure import Figure

from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.history import History
from mmdino.data.scoring.average_precision import RECALLS

# Okabe and Ito's, which stay apart under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#999999")
GREY = "#59636e"
STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mmdino",
    "font.size": 10,
    "font.sans-serif": ["Arial", "Helvetica", "DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#b6bec7",
    "axes.labelcolor": GREY,
    "axes.grid": True,
    "grid.color": "#eceff2",
    "xtick.color": GREY,
    "ytick.color": GREY,
}
FEW_POINTS = 30  # up to which each gets a dot


class Line(NamedTuple):
    name: str
    x: Any
    y: Any


class Chart(NamedTuple):
    title: str
    address: str  # a data: URL
    legend: list[tuple[str, str]]  # names and colours
    caption: str


def data_url(kind: str, content: bytes) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _chart(
    title: str,
    lines: Sequence[Line],
    axes_names: tuple[str, str],
    caption: str = "",
    mark: float | None = None,
    resumes: Sequence[int] = (),
    **limits: Any,
) -> Chart:
    colours, file = [COLOURS[n % len(COLOURS)] for n in range(len(lines))], io.BytesIO()
    is_by_step = axes_names[0] == "Step"
    with style.context(["default", STYLE]):
        figure = Figure((5.2 if is_by_step else 4.4, 3), layout="constrained")
        axes = figure.subplots()
        for line, colour in zip(lines, colours, strict=True):
            dot = "o" if len(line.x) <= FEW_POINTS else ""
            axes.plot(line.x, line.y, color=colour, linewidth=1.6, marker=dot, markersize=3.5)
        for step in resumes:
            axes.axvline(step, color="#b6bec7", linewidth=1, linestyle=":")
        if mark is not None:
            axes.axvline(mark, color=GREY, linewidth=1, linestyle="--")
        axes.set(xlabel=axes_names[0], ylabel=axes_names[1], **limits)
        if is_by_step:
            axes.xaxis.set_major_locator(ticker.MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter("{x:,.0f}")
        figure.savefig(file, format="svg", metadata=dict.fromkeys(("Date", "Creator")))
    legend = [(line.name, colour) for line, colour in zip(lines, colours, strict=True)]
    return Chart(title, data_url("svg+xml", file.getvalue()), legend, caption)


def of_training(history: History, step: int | None) -> list[Chart]:
    """`step` is that of the weights which the page is about."""
    said = ["Dashed: the weights of this page."] * (step is not None)
    said += ["Dotted: a resume."] * bool(history.resumes)
    said += [f"An epoch is {history.epoch_length:,} steps."] * bool(history.epoch_length)
    span = 0, 1.03 * max(history.steps, step or 1)
    common: dict[str, Any] = {"mark": step, "resumes": history.resumes, "xlim": span}
    losses = {"Training": history.loss, "Validation": history.validation_loss}
    lines = [Line(name, list(series), list(series.values())) for name, series in losses.items()]
    values = np.array([value for line in lines for value in line.y])
    charts = []
    if (values := values[np.isfinite(values)]).size:
        # The first steps' losses can be large enough to flatten all the others.
        top = 4 * np.median(values)
        lines = [line for line in lines if line.x]
        ylim = (0, top) if 0 < top < values.max() else (None, None)
        charts.append(_chart("Loss", lines, ("Step", "Loss"), " ".join(said), ylim=ylim, **common))
    are_several = len({dataset for dataset, _ in history.scores}) > 1
    lines = [
        Line(f"{dataset} " * are_several + name, list(series), 100 * np.array([*series.values()]))
        for (dataset, name), series in history.scores.items()
    ]
    if lines:
        charts.append(_chart("Validation AP", lines, ("Step", "AP"), ylim=(0, None), **common))
    return charts


def of_detections(analysis: Analysis) -> list[Chart]:
    unit: dict[str, Any] = {"xlim": (0, 1), "ylim": (0, 1.02)}
    present = np.flatnonzero(analysis.boxes)
    means = [
        Line(f"IoU {iou}", RECALLS, analysis.precision_at(iou)[present].mean(0))
        for iou in (0.5, 0.75, 0.9)
    ]
    shown = present[np.argsort(-analysis.boxes[present], kind="stable")[: len(COLOURS)]]
    own = [Line(analysis.split.classes[n], RECALLS, analysis.precision_at(0.5)[n]) for n in shown]
    which = f", for the {len(shown)} with the most boxes" * (len(shown) < len(present))
    # A model that has trained little gives only low scores.
    highest = max(analysis.curve.scores.max(initial=0.01), analysis.threshold.value)
    thresholds = np.linspace(0, min(1, 1.1 * highest), 201)
    rates = zip(("F1", "Recall", "Precision"), analysis.curve.at(thresholds)[::-1], strict=True)
    best = "" if analysis.best is None else f" The best F1 here is at {analysis.best:g}."
    axes = "Recall", "Precision"
    return [
        _chart(
            "F1 by score threshold",
            [Line(name, thresholds, values) for name, values in rates],
            ("Score threshold", ""),
            f"Dashed: this page's threshold.{best}",
            analysis.threshold.value,
            **unit | {"xlim": (0, thresholds[-1])},
        ),
        _chart("Precision and recall", means, axes, "The mean of the classes.", **unit),
        _chart("Each class", own, axes, f"At IoU 0.5{which}.", **unit),
    ]
