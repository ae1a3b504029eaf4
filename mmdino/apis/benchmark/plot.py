"""AP against latency."""

import textwrap
from itertools import cycle
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from mmdino.apis.benchmark.figures import Figures, label_of
from mmdino.apis.benchmark.tables import one_line
from mmdino.apis.lettering import can_draw

WIDE_RANGE = 10  # of latencies, past which the axis is logarithmic


def plot(figures: Figures) -> Figure | None:
    """At the smallest batch. None if no model has both figures."""
    task = figures["tasks"][0]
    models = [model for model in figures["models"] if model["accuracy"] and task in model["tasks"]]
    if not models or not task.startswith("inference"):
        return None
    figure = Figure((8, max(4, 0.25 * len(models))), layout="constrained")
    panel, points, latencies = figure.subplots(), [], []
    for model, marker in zip(models, cycle("os^Dv<>")):
        median, low, high = (1000 * time for time in model["tasks"][task]["seconds"].values())
        ap, interval = 100 * model["accuracy"]["ap"], model["accuracy"]["ap_interval"]
        points += panel.plot(median, ap, marker, markersize=7)
        bars: Any = {"color": points[-1].get_color(), "alpha": 0.6, "linewidth": 1.2}
        panel.plot([low, high], [ap, ap], **bars)
        if interval:
            panel.plot([median, median], [100 * end for end in interval], **bars)
        latencies.append(median)
    if max(latencies) > WIDE_RANGE * min(latencies):
        panel.set_xscale("log")
        panel.xaxis.set_major_formatter(LogFormatter())
    else:
        panel.set_xlim(0, 1.05 * panel.get_xlim()[1])
    panel.set(xlabel=f"Milliseconds for {task}, with quartiles", ylabel="AP")
    if models[0]["accuracy"]["ap_interval"]:
        panel.set_ylabel(f"AP, with its {figures['data']['confidence']:.0%} interval")
    panel.set_title(figures["hardware"], fontsize="small")
    panel.grid(alpha=0.3)
    # Names are set afterwards, since a legend drops one that starts with an underscore.
    legend = panel.legend(points, ["-"] * len(points), loc="upper left", bbox_to_anchor=(1, 1))
    for text, model in zip(legend.get_texts(), models, strict=True):
        if not can_draw(name := one_line(label_of(model, figures))):
            name = f"Row {figures['models'].index(model) + 1} of the table"
        text.set(text=textwrap.fill(name, 32), parse_math=False)
    return figure
