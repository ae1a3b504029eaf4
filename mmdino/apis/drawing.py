"""Pictures of detections. Threads may draw at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw

from mmdino.apis.lettering import FONT, SMALLEST, Colour, Piece, Tag, can_draw, check_font, render

SIZE_STEP = 1.25  # between font sizes: few sizes render less, and flicker less in a video
MOST_COVERED = 0.15  # the share of an image that labels may hide


@dataclass(frozen=True)
class Style:
    """How detections are drawn.

    Args:
        labels: Whether a box has its class and score written on it.
        font: A TrueType or OpenType file for the names of classes. A name that it lacks is written
            in the default font or, if that lacks it too, as the class's number.
    """

    labels: bool = True
    font: str | Path | None = None

    def __post_init__(self) -> None:
        if self.font is not None:
            font = Path(self.font).expanduser().absolute()
            check_font(font)
            object.__setattr__(self, "font", font)


DEFAULT_STYLE = Style()


@lru_cache(maxsize=4096)
def colour(index: int) -> Colour:
    """Steps of the golden angle keep neighbouring indices far apart in hue."""
    return ImageColor.getrgb(f"hsv({(index * 137.5 + 100) % 360:.0f},70%,100%)")


def caption(name: str, label: int, score: float, size: int, style: Style) -> list[Piece]:
    """The score is in the default font, since a font for one script may have no digits."""
    return [_name(name, label, size, style.font), render(f"{score:.2f}", size)]


@lru_cache(maxsize=4096)
def _name(name: str, label: int, size: int, preferred: str | Path | None) -> Piece:
    for font in (Path(preferred or FONT), FONT):
        if can_draw(name, font):
            return render(name, size, font)
    return render(f"class {label}", size)


def draw_detections(
    image: Image.Image,
    corners: NDArray[Any],
    scores: NDArray[Any],
    labels: NDArray[Any],
    names: Sequence[str],
    style: Style = DEFAULT_STYLE,
) -> Image.Image:
    """A copy of the image with each detection, given best first, boxed and named.

    A label is left out where those of better detections leave it no room, or already hide much of
    the image.
    """
    image = image.convert("RGB")
    pen, longest = ImageDraw.Draw(image), max(image.size)
    boxes = corners.round().astype(int).tolist()
    sizes = [_font_size(box, longest) for box in boxes]
    found = list(zip(boxes, sizes, scores.tolist(), labels.tolist(), names, strict=True))
    for box, size, _, label, _ in reversed(found):
        width = max(1, round(min(size / 7, longest / 400)))
        pen.rectangle(box, outline=colour(label), width=width)
    if style.labels:
        taken, covered = np.zeros((image.height, image.width), bool), 0
        for box, size, score, label, name in found:
            tag = Tag(caption(name, label, score, size, style), colour(label))
            if corner := _claim_room(taken, tag, box):
                tag.draw(pen, *corner)
                covered += tag.width * tag.height
            if covered > MOST_COVERED * taken.size:
                break
    return image


def _font_size(box: Sequence[int], longest: int) -> int:
    """In proportion to the box, between limits that grow with the image's longest side."""
    x1, y1, x2, y2 = box
    size = max(SMALLEST, longest / 400, min(math.sqrt((x2 - x1) * (y2 - y1)) / 6, longest / 55))
    return round(SMALLEST * SIZE_STEP ** round(math.log(size / SMALLEST, SIZE_STEP)))


def _claim_room(taken: NDArray[Any], tag: Tag, box: Sequence[int]) -> tuple[int, int] | None:
    """A free corner for the tag, if it has one. `taken` marks the pixels that earlier tags hold."""
    (left, top, _, bottom), (height, width) = box, taken.shape
    above = [top - tag.height] if top >= tag.height else []
    if bottom - top >= 2 * tag.height:
        rows, gap = [*above, top], 1
    else:  # A tag would hide so small an object, so tags stay outside and leave space between them.
        rows, gap = above or [bottom + 1], tag.height
    x = max(0, min(left, width - tag.width))
    for row in rows:
        y = max(0, min(row, height - tag.height))
        near = taken[max(0, y - gap) : y + tag.height + gap, max(0, x - gap) : x + tag.width + gap]
        if not near.any():
            taken[y : y + tag.height, x : x + tag.width] = True
            return x, y
    return None
