"""Fill in the page. It is one file, with no script, and names no other."""

import math
from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import jinja2

from mmdino.apis.report import charts, tables
from mmdino.apis.report.advice import ERRORS, FEW_BOXES, Advice, on_detections, on_training
from mmdino.apis.report.analysis import SIZES, Analysis
from mmdino.apis.report.history import History
from mmdino.apis.report.scenes import Scenes
from mmdino.apis.report.suspects import find_suspects
from mmdino.checkpoints.threshold import Threshold
from mmdino.data.scoring.records import Array
from mmdino.errors import counted

SIGNATURE = (
    '<!DOCTYPE html>\n<meta charset="utf-8">\n<meta name="generator" content="mmdino report">'
)
MOST_LISTED = 500  # suspect labels of a kind
SUSPECTS = {
    "unlabelled": ("No label?", "The model is sure of an object where there is no label."),
    "class": ("Another class?", "The model agrees on the box, and is sure of another class."),
    "box": ("Misplaced?", "The model is sure of the class, and its box is far from the label's."),
    "stray": ("Nothing there?", "The model seldom misses this class, and sees nothing here."),
    "twice": ("Labelled twice?", "Two labels have nearly the same box."),
}


class Subject(NamedTuple):
    """What a page is about."""

    name: str
    history: History
    is_finished: bool | None = None  # None if no record says
    weights: str | None = None  # None before the first checkpoint
    step: int | None = None  # of those weights
    split: str = ""
    in_use: Threshold | None = None  # by `mmdino detect`, if that runs this model
    notes: Sequence[str] = ()


def _fixed(value: float, factor: int, digits: int) -> str:
    return "\N{EN DASH}" if math.isnan(value) else f"{value * factor:.{digits}f}"


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "points": lambda value: _fixed(value, 100, 1),
        "share": lambda value: _fixed(value, 1, 2),
        "number": "{:,}".format,
        "counted": counted,
        "file_name": lambda path: Path(path).name,
    }
    return environment.get_template("page.html")


def render(
    subject: Subject, analysis: Analysis | None, load: Callable[[str], Array] | None, shown: int
) -> tuple[bytes, list[Advice]]:
    """The page, and the advice at its top. `shown` is the most pictures of each kind."""
    advice = list(on_training(subject.history, bool(subject.is_finished)))
    parts: dict[str, Any] = {"training": charts.of_training(subject.history, subject.step)}
    if analysis is not None and load is not None:
        scenes, suspects = Scenes(analysis, load), find_suspects(analysis)
        worst = analysis.worst_images()
        advice += on_detections(analysis, suspects, subject.in_use)
        parts |= {
            "sizes": SIZES,
            "errors": [
                (ERRORS[k], v) for k, v in sorted(analysis.lost.items(), key=lambda p: -p[1])
            ],
            "classes": tables.class_rows(analysis),
            "few_boxes": FEW_BOXES,
            "curves": charts.of_detections(analysis),
            "matrix": tables.matrix(analysis),
            "suspects": [
                (*SUSPECTS[kind], group, list(map(scenes.close_up, group[:shown])))
                for kind, group in suspects.items()
            ],
            "most_listed": MOST_LISTED,
            "describe": scenes.describe,
            "swaps": analysis.swaps(),
            "faulty": len(worst),
            "worst": list(map(scenes.whole, worst[:shown])),
        }
    written = datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z")
    body = _template().render(
        parts, subject=subject, analysis=analysis, advice=advice, written=written
    )
    # A file name that is not valid text must not cost the page.
    return f"{SIGNATURE}\n{body}".encode(errors="backslashreplace"), advice
