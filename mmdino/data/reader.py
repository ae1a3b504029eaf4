"""The one reader of COCO-format files."""

import gc
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from mmengine import fileio

from mmdino.data.annotations import Annotations, Box, Id, Picture, as_id, as_name, in_order
from mmdino.data.box_checks import drop_impossible_boxes, wrong_box_format
from mmdino.errors import InputError, counted, some

MOST_BYTES = 8 << 30
FLAGS = {"0": False, "false": False, "none": False, "1": True, "true": True}

Parsed = TypeVar("Parsed")


class NotCocoError(InputError):
    """JSON of some other kind, and not a COCO file with faults."""


@contextmanager
def collector_paused() -> Iterator[None]:
    """Millions of new objects with no cycles would spend half their time in the collector."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@collector_paused()
def read_annotations(path: str | Path, backend_args: dict[str, Any] | None = None) -> Annotations:
    """Raises one InputError with all that is wrong in the file."""
    return _Reader(str(path), load_json(path, backend_args)).read()


def load_json(path: str | Path, backend_args: dict[str, Any] | None = None) -> Any:
    try:
        with fileio.get_local_path(path, backend_args=backend_args) as local:
            if Path(local).stat().st_size > MOST_BYTES:
                raise InputError(f"it is larger than the limit of {MOST_BYTES >> 30} GB")
            return json.loads(Path(local).read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}.") from error


def _category(entry: dict[str, Any]) -> tuple[Id, str]:
    if not isinstance(entry["name"], str | int) or entry["name"] == "":
        raise ValueError(f"the name {entry['name']!r}")
    return as_id(entry["id"]), as_name(entry["name"])


def _picture(entry: dict[str, Any]) -> Picture:
    as_id(entry["id"])
    if not isinstance(entry["file_name"], str):
        raise ValueError(f"the file_name {entry['file_name']!r}")
    width, height = (round(float(entry.get(side) or 0)) for side in ("width", "height"))
    size = (width, height) if min(width, height) > 0 else None
    return Picture(entry["id"], entry["file_name"].replace("\\", "/"), size, [])


def _flag(value: Any) -> bool:
    if isinstance(value, (int, float)):
        return bool(value)
    if str(value).lower() not in FLAGS:
        raise ValueError(f"the flag {value!r}, which is neither 0 nor 1")
    return FLAGS[str(value).lower()]


class _Reader:
    def __init__(self, path: str, content: Any) -> None:
        parts = content if isinstance(content, dict) else {}
        lists = parts.get("images"), parts.get("categories"), parts.get("annotations") or []
        if not all(isinstance(part, list) for part in lists):
            raise (InputError if "images" in parts and "annotations" in parts else NotCocoError)(
                f"{path} is not in COCO's format, an object with lists of 'images', 'categories' "
                "and 'annotations'."
            )
        self.path, self.content = path, content
        self.names: dict[Id, str] = {}
        self.problems: dict[str, list[str]] = defaultdict(list)  # the entries that have each

    def _entries(self, part: str, parse: Callable[[Any], Parsed]) -> Iterator[Parsed]:
        for index, entry in enumerate(self.content.get(part) or ()):
            try:
                yield parse(entry)
            except KeyError as error:
                self.problems[f"No {error}"].append(f"{part}[{index}]")
            except (TypeError, ValueError, AttributeError, OverflowError) as error:
                self.problems[f"Cannot use {part}"].append(f"{part}[{index}] ({error})")

    def _box(self, entry: dict[str, Any]) -> tuple[Id, Id, Box]:
        bbox, category = entry["bbox"], as_id(entry["category_id"])
        if not isinstance(bbox, list) or len(bbox) != 4:
            raise ValueError(f"the bbox {bbox!r} is not [x, y, width, height]")
        x, y, width, height = map(float, bbox)
        if not math.isfinite(x + y + width + height):
            raise ValueError(f"the bbox {bbox!r} is not finite")
        if category not in self.names:
            raise ValueError(f"category_id {category!r} is none of {some(self.names)}")
        area = float(entry.get("area") or 0)
        box = Box(
            self.names[category],
            (x, y, width, height),
            area if area > 0 else width * height,
            _flag(entry.get("iscrowd", 0)) or _flag(entry.get("ignore", 0)),
            entry.get("segmentation"),
        )
        return as_id(entry["image_id"]), category, box

    def read(self) -> Annotations:
        for key, name in self._entries("categories", _category):
            if self.names.setdefault(key, name) != name:
                self.problems["Two categories share an id"].append(f"{name} ({key!r})")
        pictures: dict[Id, Picture] = {}
        for picture in self._entries("images", _picture):
            if pictures.setdefault(as_id(picture.id), picture) != picture:
                self.problems["Two images share an id"].append(f"{picture.file} ({picture.id!r})")
        strays, used = [], set()
        for image, category, box in self._entries("annotations", self._box):
            used.add(category)
            if image in pictures:
                pictures[image].boxes.append(box)
            else:
                strays.append(image)

        problems = [f"{fault}: {some(entries)}." for fault, entries in self.problems.items()]
        if strays and not any(picture.boxes for picture in pictures.values()):
            problems.append(f"No image has the id that a box names: {some(set(strays))}.")
        if not self.content["images"]:
            problems.append("It lists no images.")
        problems += wrong_box_format(list(pictures.values()))
        if problems:
            raise InputError.of_all(f"{self.path} cannot be used:", problems)

        found = Annotations(self.path, list(pictures.values()), *self._categories(used))
        if found.dummies:
            found.notes.append(f"Left out the empty parent category {some(found.dummies)}.")
        if strays:
            found.dropped += len(strays)
            found.notes.append(
                f"Left out {counted(len(strays), 'box')} of images that the file does not list: "
                f"ids {some(dict.fromkeys(strays))}."
            )
        drop_impossible_boxes(found)
        return found

    def _categories(self, used: set[Id]) -> tuple[dict[str, Id], list[str]]:
        """Ids of one name are one class. Roboflow puts first a parent of all, with no boxes."""
        parents = {
            str(entry.get("supercategory"))
            for entry in self.content["categories"]
            if entry.get("supercategory") != entry["name"]
        }
        categories: dict[str, Id] = {}
        for key in in_order(self.names):
            if categories.get(self.names[key]) not in used:
                categories[self.names[key]] = key
        first = list(categories.items())[:1]
        dummies = [name for name, key in first if name in parents and key not in used]
        return {name: key for name, key in categories.items() if name not in dummies}, dummies
