"""What describes a YOLO data set: Ultralytics' data.yaml, Darknet's .data, and files of names."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from mmdino.data.annotations import as_name
from mmdino.data.formats.files import (
    WORDS,
    files_in,
    head,
    read_lines,
    read_text,
    split_named,
    suffix_of,
)
from mmdino.data.formats.moved_paths import find_paths
from mmdino.errors import InputError, counted, some

SUFFIXES = (".yaml", ".yml", ".data")
HAS_CLASSES = re.compile(rb"""(^|[{,\r])[ \t]*["']?(names|nc)["']?[ \t]*[:=]""", re.MULTILINE)
NAMES_FILE = re.compile(r"(classes|labels)\.txt|.*\.names|_darknet\.labels", re.IGNORECASE)
INNER_FOLDER = re.compile(r"label|annotation|image|^obj|yolo|txt", re.IGNORECASE)
BLANK = ("", "~", "null", "None")
MOST_BYTES = 4 << 20


@dataclass(frozen=True)
class Classes:
    file: Path
    names: dict[int, str] | None  # None if it only counts them
    pose_numbers: int = 0  # in a row, after its box


def is_manifest(path: Path) -> bool:
    return suffix_of(path.name) in SUFFIXES and bool(HAS_CLASSES.search(head(path)))


class Manifest:
    """A data.yaml or a .data file. Nothing in it is ever run, its `download` included."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self.content = {str(k).lower(): v for k, v in _load(file).items() if v not in BLANK}
        # Ultralytics starts a relative path from the current folder, or from its `datasets`.
        folder = file.parent
        self.others = [folder.parent, folder / "datasets", folder.parent / "datasets"]

    def subsets(self, home: Path) -> dict[str, list[Path]]:
        """Each split's folders of images and lists of them. They need not exist."""
        root, written = self.content.get("path", ""), []
        for split, words in WORDS.items():
            key = next((word for word in words if word in self.content), "")
            entries = self.content.get(key, [])
            for entry in entries if isinstance(entries, list) else [entries]:
                if not (isinstance(entry, str) and isinstance(root, str)):
                    raise InputError(f"{self.file}: 'path' and {key!r} must be paths.")
                written.append((split, posixpath.join(root, entry)))
        found = find_paths([path for _, path in written], [home, self.file.parent], self.others)
        subsets: dict[str, list[Path]] = {}
        for (split, entry), path in zip(written, map(Path, found), strict=True):
            subsets.setdefault(split, []).append(
                path if path.exists() else _mended(entry, path, home)
            )
        return subsets

    def classes(self) -> Classes:
        listed, count = self.content.get("names"), self.content.get("nc")
        if isinstance(listed, str):
            (file,) = find_paths([listed], [self.file.parent], self.others)
            return _read_names(Path(file))
        names = None if listed is None else self._numbered(listed)
        if names and isinstance(count, str) and count != str(len(names)):
            raise InputError(f"{self.file} has nc: {count}, but {counted(len(names), 'name')}.")
        match self.content.get("kpt_shape"):
            case [str() as points, "2" | "3" as each] if points.isdecimal():
                return Classes(self.file, names, int(points) * int(each))
        return Classes(self.file, names)

    def _numbered(self, listed: Any) -> dict[int, str]:
        pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
        names = {}
        for key, name in pairs:
            if not (str(key).isdecimal() and isinstance(name, str) and as_name(name)):
                raise InputError(
                    f"{self.file}: 'names' must be a list of names, or map numbers to names, and "
                    f"its entry {key!r} is neither."
                )
            names[int(key)] = as_name(name)
        return dict(sorted(names.items()))


def _mended(entry: str, missing: Path, home: Path) -> Path:
    """One path may be stale where the others were corrected."""
    found = Path(find_paths([entry], [home])[0])
    is_alike = found.parts[-2:] == missing.parts[-2:]
    return found if is_alike and found.is_relative_to(home) else missing


def _load(file: Path) -> dict[Any, Any]:
    if len(text := read_text(file)) > MOST_BYTES:
        raise InputError(f"{file} is larger than the limit of {MOST_BYTES >> 20} MB.")
    if suffix_of(file.name) == ".data":
        pairs = (line.partition("#")[0].partition("=") for line in text.splitlines())
        return {key.strip(): value.strip() for key, _, value in pairs}
    try:
        # This loader builds only text, lists and maps, so a class called `no` or `007` stays so.
        content = yaml.load("\n".join(map(str.rstrip, text.splitlines())), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"Cannot read {file} as YAML: {error}") from error
    if not isinstance(content, dict):
        raise InputError(f"{file} is no data.yaml: it has no keys, such as 'train' and 'names'.")
    return content


def _read_names(file: Path) -> Classes:
    if not (names := read_lines(file)):
        raise InputError(f"{file} is empty, and should name the classes, one to a line.")
    return Classes(file, dict(enumerate(map(as_name, names))))


def classes_in(folder: Path) -> Classes | None:
    files = files_in(folder)
    found = [Manifest(file).classes() for file in files if is_manifest(file)]
    found = [classes for classes in found if classes.names] or [
        _read_names(file) for file in files if NAMES_FILE.fullmatch(file.name)
    ]
    if any(classes.names != found[0].names for classes in found):
        raise InputError(
            f"{some([classes.file for classes in found])} give the classes different names. "
            "Remove those that are wrong, or name a data.yaml."
        )
    return found[0] if found else None


def places_for_names(folder: Path) -> Iterator[Path]:
    """A folder of labels, and those above it that still belong to its export."""
    for place in (folder, *folder.parents[:3]):
        yield place
        if not (INNER_FOLDER.search(place.name) or split_named(place.name)):
            return
