"""YOLO's label files: a row for each object, with its class's number and normalised points."""

from collections.abc import Mapping
from textwrap import shorten

from mmdino.data.annotations import Box
from mmdino.data.formats.files import read_text
from mmdino.data.formats.label import ENCLOSED, Label, box_around, box_between
from mmdino.data.formats.manifests import Classes
from mmdino.errors import InputError, some

REACH = 1  # image sides past an edge, which a rotated box can come near but pixels exceed
ROW = "'class cx cy width height', or a class and three or more points"


def read_yolo(path: str, classes: Classes | None = None) -> Label:
    """With no names, a class is called by its number."""
    names, pose_numbers = (classes.names, classes.pose_numbers) if classes else (None, 0)
    boxes, remarks = [], []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not (words := line.split()):
            continue
        if len(words) == 5 + pose_numbers:
            del words[5:]
        try:
            boxes.append(_box(words, names))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {shorten(line, 60)!r} {error}.") from error
        if len(words) > 5:
            remarks.append(ENCLOSED)
    return Label(boxes, remarks=remarks)


def _box(words: list[str], names: Mapping[int, str] | None) -> Box:
    try:
        index, *values = map(float, words)
    except ValueError:
        raise InputError("is not numbers with decimal points and spaces between them") from None
    if len(values) == 5:
        raise InputError("has a sixth number, which could be a score, an angle or a track's id")
    if len(values) < 4 or len(values) % 2:
        raise InputError(f"has {len(words)} numbers, but a row is {ROW}. A pose needs kpt_shape")
    if not all(-REACH <= value <= 1 + REACH for value in values):
        raise InputError("is not in fractions of the image's width and height")
    if len(values) > 4 and 2 in values[6::3]:
        raise InputError("looks like a pose, which needs kpt_shape in data.yaml")
    if not (index >= 0 and index.is_integer()):
        raise InputError("does not start with a class's number")
    name = str(int(index)) if names is None else names.get(int(index))
    if name is None:
        raise InputError(f"has class {index:g}, but the names are for {some(names or (), 10)}")
    if len(values) > 4:
        return box_around(name, values[::2], values[1::2])
    x, y, width, height = values
    return box_between(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)


def in_pixels(box: Box, size: tuple[int, int]) -> Box:
    """To a hundredth, so that six decimals give whole pixels back."""
    (x, y, width, height), (across, down) = box.xywh, size
    across, down = 100 * across, 100 * down
    width, height = round(width * across) / 100, round(height * down) / 100
    xywh = round(x * across) / 100, round(y * down) / 100, width, height
    return Box(box.name, xywh, width * height, False, None)
