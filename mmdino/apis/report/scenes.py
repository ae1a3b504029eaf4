"""Images with their boxes, which the page lays over them as SVG, so that names stay text."""

import io
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmdino.apis.report.analysis import Analysis
from mmdino.apis.report.charts import data_url
from mmdino.apis.report.outcomes import FIRST_MISTAKE, Outcome
from mmdino.apis.report.suspects import Suspect
from mmdino.data.scoring.records import Array
from mmdino.errors import counted

WHOLE, CLOSE_UP = 480, 240  # the longer side, in the units that the page's text is sized in
SHARPNESS = 2  # the most pixels to a unit
CONTEXT, LEAST_CROP = 2.4, 64  # a close-up's side: in sides of its box, and in pixels
LETTER, LINE, LONGEST_TAG = 7.2, 13, 28  # a tag's rough width and height, and its most letters
COUNTED_AS = {
    Outcome.RIGHT: "right",
    Outcome.CLASS: "of the wrong class",
    Outcome.LOOSE: "loose",
    Outcome.DUPLICATE: "duplicate",
    Outcome.EXTRA: "with no label",
}


class Mark(NamedTuple):
    style: str  # a class of the page's CSS
    box: list[float]  # x, y, width, height
    text: str
    tag: tuple[str, float, float] | None  # what is written beside it, and where


class Scene(NamedTuple):
    path: str
    address: str  # a data: URL
    size: tuple[float, float]
    truth: list[Mark]
    detections: list[Mark]
    caption: str


def _rows(owners: Array, image: int) -> range:
    return range(*np.searchsorted(owners, [image, image + 1]))


def _uncluttered(marks: list[Mark]) -> list[Mark]:
    """A tag that a later one would cover is left out. Its text still shows under the pointer."""
    spans: list[tuple[float, float, float]] = []
    kept = []
    for mark in reversed(marks):
        if mark.tag:
            text, x, y = mark.tag
            end = x + LETTER * len(text)
            if any(x < right and left < end and abs(y - top) < LINE for left, right, top in spans):
                mark = mark._replace(tag=None)
            else:
                spans.append((x, end, y))
        kept.append(mark)
    return kept[::-1]


class _View:
    """A window on an image."""

    def __init__(self, pixels: Array, window: Sequence[int], side: int) -> None:
        crop = Image.fromarray(pixels[window[1] : window[3], window[0] : window[2]])
        self.origin, self.zoom = np.array(window[:2]), side / max(crop.size)
        self.size = round(crop.width * self.zoom, 1), round(crop.height * self.zoom, 1)
        crop.thumbnail((side * SHARPNESS, side * SHARPNESS))
        crop.save(file := io.BytesIO(), "JPEG", quality=82)
        self.address = data_url("jpeg", file.getvalue())

    def mark(
        self, style: str, corners: Array, text: str, tagged: bool, below: bool = False
    ) -> Mark:
        (x1, y1), (x2, y2) = ((corners.reshape(2, 2) - self.origin) * self.zoom).tolist()
        short = text if len(text) <= LONGEST_TAG else f"{text[:16]}…{text[17 - LONGEST_TAG :]}"
        x = max(2, min(x1, self.size[0] - LETTER * len(short)))
        y = max(LINE, min(y2 + LINE if below else y1 - 3, self.size[1] - 3))
        box = [round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1)]
        return Mark(style, box, text, (short, round(x, 1), round(y, 1)) if tagged else None)

    def shows(self, mark: Mark) -> bool:
        x, y, width, height = mark.box
        return -width < x < self.size[0] and -height < y < self.size[1]


class Scenes:
    """`load` gives a file's (height, width, 3) RGB pixels, as the model's loader does."""

    def __init__(self, analysis: Analysis, load: Callable[[str], Array]) -> None:
        self.analysis, self.load = analysis, lru_cache(2)(load)
        self.split, self.detections = analysis.split, analysis.detections

    def true_name(self, row: int) -> str:
        name = self.split.classes[self.split.truth.labels[row]]
        return f"{name} (crowd)" if self.split.truth.crowds[row] else name

    def detected_name(self, row: int) -> str:
        return (
            f"{self.split.classes[self.detections.labels[row]]} {self.detections.scores[row]:.2f}"
        )

    def whole(self, image: int) -> Scene:
        """Only mistakes are tagged, and they are drawn last."""
        truth, path = self.split.truth, self.split.paths[image]
        pixels, (found, true, _) = self.load(path), self.analysis.outcomes
        view = _View(pixels, (0, 0, *pixels.shape[1::-1]), WHOLE)

        def marks(
            rows: Sequence[int], kinds: Array, corners: Array, name: Callable[[int], str]
        ) -> list[Mark]:
            return [
                view.mark(
                    Outcome(kinds[n]).name.lower(), corners[n], name(n), kinds[n] >= FIRST_MISTAKE
                )
                for n in sorted(rows, key=kinds.__getitem__)
            ]

        boxes = _rows(truth.images, image)
        kept = [row for row in _rows(self.detections.images, image) if found[row] != Outcome.BELOW]
        counts = {words: (found[kept] == outcome).sum() for outcome, words in COUNTED_AS.items()}
        detected = ", ".join(f"{count} {words}" for words, count in counts.items() if count)
        missed = (true[boxes] == Outcome.MISSED).sum()
        scored = counted((true[boxes] != Outcome.CROWD).sum(), "label")
        return Scene(
            path,
            view.address,
            view.size,
            _uncluttered(marks(boxes, true, truth.corners, self.true_name)),
            _uncluttered(marks(kept, found, self.detections.corners, self.detected_name)),
            f"{scored}, {missed} missed. Detections: {detected or 'none'}.",
        )

    def describe(self, suspect: Suspect) -> str:
        labelled = " and ".join(map(self.true_name, suspect.boxes))
        said = [f"Labelled {labelled}."] * bool(suspect.boxes)
        if suspect.detection is not None:
            said.append(f"Detected {self.detected_name(suspect.detection)}.")
        return " ".join(said)

    def close_up(self, suspect: Suspect) -> Scene:
        """With the labels around it, since a neighbour's may explain it."""
        truth, path = self.split.truth, self.split.paths[suspect.image]
        pixels, (low, high) = self.load(path), suspect.corners.reshape(2, 2)
        size = np.array(pixels.shape[1::-1])
        sides = np.minimum(size, max(LEAST_CROP, CONTEXT * (high - low).max())).astype(int)
        start = np.clip((low + high - sides) / 2, 0, size - sides).astype(int)
        view = _View(pixels, (*start, *(start + sides)), CLOSE_UP)
        others = [row for row in _rows(truth.images, suspect.image) if row not in suspect.boxes]
        labels = [view.mark("near", truth.corners[n], self.true_name(n), False) for n in others]
        labels += [
            view.mark("label", truth.corners[row], self.true_name(row), True, below=not place)
            for place, row in enumerate(suspect.boxes)
        ]
        rows = [] if suspect.detection is None else [suspect.detection]
        found = [
            view.mark("extra", self.detections.corners[n], self.detected_name(n), True)
            for n in rows
        ]
        shown = list(filter(view.shows, labels))
        return Scene(path, view.address, view.size, shown, found, self.describe(suspect))
