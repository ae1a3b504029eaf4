"""The formats, and how to know a folder's by the start of its files."""

import re
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from mmdino.data.formats.files import head, suffix_of
from mmdino.data.formats.label import Label
from mmdino.data.formats.labelme import read_labelme
from mmdino.data.formats.voc import read_voc
from mmdino.data.formats.yolo import read_yolo

TRIED = 20  # files of a folder that are not blank


class Format(NamedTuple):
    name: str
    title: str
    suffix: str
    sign: re.Pattern[bytes]
    read: Callable[..., Label]

    def is_of(self, path: str | Path) -> bool:
        return bool(self.sign.search(head(path)))

    def is_among(self, folder: Path, names: Iterable[str]) -> bool:
        heads = (head(folder / name).strip() for name in names if suffix_of(name) == self.suffix)
        return any(map(self.sign.search, islice(filter(None, heads), TRIED)))


YOLO = Format("yolo", "YOLO", ".txt", re.compile(rb"\A\s*[\d.]+([ \t,;]+[-+.\de]+){4}"), read_yolo)
VOC = Format("voc", "Pascal VOC", ".xml", re.compile(rb"<annotation[\s>]"), read_voc)
LABELME = Format(
    "labelme", "LabelMe", ".json", re.compile(rb'"shapes"\s*:\s*\[|"imageData"\s*:'), read_labelme
)
FORMATS = {kind.name: kind for kind in (YOLO, VOC, LABELME)}
