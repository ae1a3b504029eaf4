"""What the label file of one image says."""

from collections.abc import Sequence
from typing import NamedTuple

from mmdino.data.annotations import Box

ENCLOSED = "Replaced {} by the upright boxes around them"


class Label(NamedTuple):
    boxes: list[Box]  # in pixels or, for YOLO, in fractions of the image's sides
    size: tuple[int, int] | None = None
    image: str = ""  # the name that its image had when it was labelled
    remarks: Sequence[str] = ()  # one for each shape that it is true of, with {} for their count


def box_between(
    name: str, left: float, top: float, right: float, bottom: float, crowd: bool = False
) -> Box:
    width, height = right - left, bottom - top
    return Box(name, (left, top, width, height), width * height, crowd, None)


def box_around(name: str, xs: Sequence[float], ys: Sequence[float], crowd: bool = False) -> Box:
    return box_between(name, min(xs), min(ys), max(xs), max(ys), crowd)
