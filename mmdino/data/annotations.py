"""What an annotation file says, once it is clean."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

from mmdino.errors import InputError, closest, counted, some

Id = int | str
MISSPELT = 0.8  # the least likeness at which two names are taken for one


class Box(NamedTuple):
    name: str
    xywh: tuple[float, float, float, float]
    area: float
    crowd: bool  # neither trained on nor scored
    segmentation: Any

    def as_coco(self, number: int, image: Id, category: Id, with_mask: bool) -> dict[str, Any]:
        entry = {
            "id": number,
            "image_id": image,
            "category_id": category,
            "bbox": list(self.xywh),
            "area": self.area,
            "iscrowd": int(self.crowd),
        }
        return entry | {"segmentation": self.segmentation} if with_mask else entry


class ImageInfo(NamedTuple):
    id: Id
    file: str
    size: tuple[int, int] | None  # (width, height)
    boxes: list[Box]


def as_id(value: Any) -> Id:
    """1, 1.0 and "1" are one id."""
    if type(value) is int:
        return value
    if isinstance(value, str):
        is_number = value.removeprefix("-").isdecimal() and str(int(value)) == value
        return int(value) if is_number else value
    if isinstance(value, Real) and float(value) % 1 == 0:
        return round(float(value))
    raise InputError(f"{value!r} is neither a whole number nor text")


def in_order(ids: Iterable[Id]) -> list[Id]:
    """Numbers first, then text."""
    return sorted(ids, key=lambda key: (isinstance(key, str), key))


def as_name(value: Any) -> str:
    """Names that look the same are: macOS writes an accent as a letter of its own."""
    return unicodedata.normalize("NFC", str(value)).strip()


@dataclass
class Annotations:
    path: str
    images: list[ImageInfo]
    categories: dict[str, Id | None]  # in the order of their ids, if the format has any
    dummies: list[str] = field(default_factory=list)  # empty parents of the real categories
    notes: list[str] = field(default_factory=list)  # what was left out or assumed, and why
    dropped: int = 0  # boxes
    crowd_mark: str = "'iscrowd' or 'ignore'"  # the format's word for it

    def counts(self) -> Counter[str]:
        return Counter(b.name for image in self.images for b in image.boxes if not b.crowd)

    def crowds(self) -> int:
        return sum(box.crowd for image in self.images for box in image.boxes)

    def remarks(self) -> list[str]:
        """The notes, and the count of crowds."""
        if not (crowds := self.crowds()):
            return list(self.notes)
        return [
            *self.notes,
            f"Left out of training and scoring {counted(crowds, 'crowd')}: boxes that have "
            f"{self.crowd_mark} set.",
        ]

    def check_classes(self, classes: Sequence[str], trained_on: bool) -> None:
        """A list may leave out classes of the file, or add others, but not by a slip of the pen."""
        if repeated := [name for name, count in Counter(classes).items() if count > 1]:
            raise InputError(f"The list of classes repeats {some(repeated)}.")
        absent = [name for name in classes if name not in (*self.categories, *self.dummies)]
        if not absent:
            return
        unlisted = [name for name in self.counts() if name not in classes]
        slips = {name: closest(name, unlisted, MISSPELT) for name in absent}
        hints = [f" Did you mean {meant!r} by {name!r}?" for name, meant in slips.items() if meant]
        if hints or (unlisted and trained_on) or (self.categories and len(absent) == len(classes)):
            raise InputError(
                f"{self.path} has no class {some(list(map(repr, absent)))}. Its classes are "
                f"{some(list(map(repr, self.categories)), 20)}.{''.join(hints)}"
            )
