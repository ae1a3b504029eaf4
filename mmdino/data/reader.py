"""The one reader of annotations. It parses COCO's JSON, and checks every format alike."""

import gc
import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from reprlib import repr as brief
from typing import Any, TypeVar

from mmengine import fileio

from mmdino.data import cvat
from mmdino.data.annotations import Annotations, Box, Id, ImageInfo, as_id, in_order
from mmdino.data.box_checks import drop_impossible_boxes, wrong_box_format
from mmdino.data.fields import as_class, as_number, as_text
from mmdino.data.formats.reading import read_labels
from mmdino.data.formats.source import Source, is_source
from mmdino.data.repeats import join_entries
from mmdino.errors import InputError, counted, some

MOST_BYTES = 8 << 30
FLAGS = {"0": False, "false": False, "none": False, "1": True, "true": True}

Parsed = TypeVar("Parsed")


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
def read_annotations(
    path: str | Path,
    backend_args: dict[str, Any] | None = None,
    images: str | Path | None = None,
    labels: Mapping[str, Any] | None = None,
) -> Annotations:
    """Raises one InputError with all that is wrong in them.

    `path` is a COCO-format file, or else that of a `Source`, which also takes the folder `images`
    and the options `labels`.
    """
    if not is_source(path):
        return parse_annotations(str(path), load_json(path, backend_args))
    return _cleaned(read_labels(Source.of(path, images, labels)))


def _cleaned(found: Annotations) -> Annotations:
    join_entries(found)
    drop_impossible_boxes(found)
    return found


@collector_paused()
def parse_annotations(path: str, content: Any) -> Annotations:
    return _Reader(path, content).read()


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


def _field(entry: dict[str, Any], key: str, parse: Callable[[Any], Parsed]) -> Parsed:
    try:
        return parse(entry[key])
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{key!r}: {error}") from error


def _optional(entry: dict[str, Any], key: str, parse: Callable[[Any], Parsed]) -> Parsed | int:
    """Blank counts as 0."""
    return _field(entry, key, parse) if entry.get(key) else 0


def _xywh(value: Any) -> tuple[float, float, float, float]:
    if not isinstance(value, list) or len(value) != 4:
        raise ValueError(f"{brief(value)} is not [x, y, width, height]")
    x, y, width, height = map(as_number, value)
    return x, y, width, height


def _flag(value: Any) -> bool:
    if isinstance(value, (int, float)):
        return bool(value)
    if str(value).lower() not in FLAGS:
        raise ValueError(f"{brief(value)} is neither 0 nor 1")
    return FLAGS[str(value).lower()]


def _category(entry: dict[str, Any]) -> tuple[Id, str]:
    return _field(entry, "id", as_id), _field(entry, "name", as_class)


def _image(entry: dict[str, Any]) -> ImageInfo:
    _field(entry, "id", as_id)
    width, height = (round(_optional(entry, side, as_number)) for side in ("width", "height"))
    size = (width, height) if min(width, height) > 0 else None
    return ImageInfo(entry["id"], _field(entry, "file_name", as_text).replace("\\", "/"), size, [])


def _check_lists(path: str, content: Any) -> None:
    """A file of test images needs neither annotations nor categories."""
    if not isinstance(content, dict):
        raise InputError(f"{path} is not in COCO's format: it is not an object with 'images'.")
    needed = ("images", "categories") if content.get("annotations") else ("images",)
    for part in ("images", "categories", "annotations"):
        if (part in needed or content.get(part)) and not isinstance(content.get(part), list):
            raise InputError(f"{path} is not in COCO's format: it has no list of {part!r}.")


class _Reader:
    def __init__(self, path: str, content: Any) -> None:
        _check_lists(path, content)
        self.path, self.content = path, content
        self.names: dict[Id, str] = {}
        self.problems: dict[str, list[str]] = defaultdict(list)  # the entries that have each
        self.masks = self.turned = 0  # boxes that are read as CVAT means them

    def _entries(self, part: str, parse: Callable[[Any], Parsed]) -> Iterator[Parsed]:
        for index, entry in enumerate(self.content.get(part) or ()):
            try:
                if not isinstance(entry, dict):
                    raise InputError(f"{brief(entry)} is not an object")
                yield parse(entry)
            except KeyError as error:
                self.problems[f"No {error}"].append(f"{part}[{index}]")
            except InputError as error:
                self.problems[f"Cannot use {part}"].append(f"{part}[{index}] ({error})")

    def _box(self, entry: dict[str, Any]) -> tuple[Id, Id, Box]:
        xywh, category = _field(entry, "bbox", _xywh), _field(entry, "category_id", as_id)
        if category not in self.names:
            raise InputError(f"category_id {category!r} is none of {some(self.names)}")
        area, crowd = _optional(entry, "area", as_number), _optional(entry, "iscrowd", _flag)
        if crowd and cvat.is_one_object(entry):
            self.masks, crowd = self.masks + 1, False
        box = Box(
            self.names[category],
            xywh,
            area if area > 0 else xywh[2] * xywh[3],
            bool(_optional(entry, "ignore", _flag) or crowd),
            entry.get("segmentation"),
        )
        if "attributes" in entry and (degrees := cvat.rotation_of(entry)):
            self.turned, box = self.turned + 1, cvat.enclosing(box, degrees)
        return _field(entry, "image_id", as_id), category, box

    def read(self) -> Annotations:
        for key, name in self._entries("categories", _category):
            if self.names.setdefault(key, name) != name:
                self.problems["Two categories share an id"].append(f"{name} ({key!r})")
        images: dict[Id, ImageInfo] = {}
        for image in self._entries("images", _image):
            if images.setdefault(as_id(image.id), image) != image:
                self.problems["Two images share an id"].append(f"{image.file} ({image.id!r})")
        strays, used = [], set()
        for image_id, category, box in self._entries("annotations", self._box):
            used.add(category)
            if image_id in images:
                images[image_id].boxes.append(box)
            else:
                strays.append(image_id)

        problems = [f"{fault}: {some(entries)}." for fault, entries in self.problems.items()]
        if strays and not any(image.boxes for image in images.values()):
            problems.append(f"No image has the id that a box names: {some(set(strays))}.")
        if not self.content["images"]:
            problems.append("It lists no images.")
        problems += wrong_box_format(list(images.values()))
        if problems:
            raise InputError.of_all(f"{self.path} cannot be used:", problems)

        found = Annotations(self.path, list(images.values()), *self._categories(used))
        if found.dummies:
            found.notes.append(f"Left out the empty parent category {some(found.dummies)}.")
        if strays:
            found.dropped += len(strays)
            found.notes.append(
                f"Left out {counted(len(strays), 'box')} of images that the file does not list: "
                f"ids {some(dict.fromkeys(strays))}."
            )
        if self.masks:
            found.notes.append(
                f"Took {counted(self.masks, 'box')} with 'iscrowd' for objects, since CVAT sets it "
                "on every mask. Give a real crowd 'ignore': 1."
            )
        if self.turned:
            found.notes.append(
                f"Replaced {counted(self.turned, 'rotated box')} by the upright ones around them."
            )
        return _cleaned(found)

    def _categories(self, used: set[Id]) -> tuple[dict[str, Id | None], list[str]]:
        """Ids of one name are one class. Roboflow puts first a parent of all, with no boxes."""
        parents = {
            str(entry.get("supercategory"))
            for entry in self.content.get("categories") or ()
            if entry.get("supercategory") != entry["name"]
        }
        categories: dict[str, Id] = {}
        for key in in_order(self.names):
            if categories.get(self.names[key]) not in used:
                categories[self.names[key]] = key
        first = list(categories.items())[:1]
        dummies = [name for name, key in first if name in parents and key not in used]
        return {name: key for name, key in categories.items() if name not in dummies}, dummies
