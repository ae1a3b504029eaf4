"""Match a folder's label files to a folder's images."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from mmdino.data.formats.files import head, stem_of, suffix_of, walk
from mmdino.data.formats.kinds import Format
from mmdino.data.image_files import IMAGE_SUFFIXES
from mmdino.errors import InputError, some

IMAGE_FOLDERS = ("images", "jpegimages")
LABEL_FOLDERS = ("labels", "annotations")


@dataclass
class Pairing:
    labels: dict[str, str | None] = field(default_factory=dict)  # of each image; both are paths
    strays: list[str] = field(default_factory=list)  # label files with no image
    renamed: list[str] = field(default_factory=list)  # label files named unlike their images


def plain(name: str) -> str:
    """A name that is the same from Windows, macOS and Linux, but for its case."""
    return normalize("NFC", name.replace("\\", "/"))


def last_name(path: str) -> str:
    return plain(path).rpartition("/")[2]


def twin_folder(folder: Path, names: Iterable[str], twins: Iterable[str]) -> Path:
    """As labels/train is to images/train. The folder itself, if it has none."""
    for place in (folder, *folder.parents):
        if place.name.lower() in names:
            spellings = [form for twin in twins for form in (twin, twin.title(), twin.upper())]
            found = (place.with_name(form) / folder.relative_to(place) for form in spellings)
            return next(filter(Path.is_dir, found), folder)
    return folder


def _listing(root: Path, suffixes: Iterable[str], depth: int | None) -> dict[str, str]:
    """Each file's path, and its name below `root` without the folders that only sort by kind."""
    files: dict[str, str] = {}
    for folder, names in walk(root, depth, strict=True):
        parts = folder.relative_to(root).parts
        inner = "".join(f"{p}/" for p in parts if p.lower() not in IMAGE_FOLDERS + LABEL_FOLDERS)
        files |= {f"{folder}/{n}": plain(inner + n) for n in names if suffix_of(n) in suffixes}
    return files


def _index(files: dict[str, str], key: Callable[[str], str]) -> dict[str, list[str]]:
    """By name, with and without the suffix: a.jpg may have a.txt or a.jpg.txt."""
    index = defaultdict(list)
    for path, name in files.items():
        index[key(name)].append(path)
        index[key(stem_of(name))].append(path)
    return dict(index)


def _named_inside(label: str, kind: Format) -> str:
    with suppress(InputError):
        return last_name(kind.read(label).image).casefold()
    return ""


def pair_up(labels: Path, images: Path, kind: Format, depth: int | None = None) -> Pairing:
    """By a label file's own name. The name inside it is often stale, so it comes last."""
    photos, files = _listing(images, IMAGE_SUFFIXES, depth), _listing(labels, [kind.suffix], depth)
    found, unmatched = Pairing(dict.fromkeys(photos)), []
    by_path = _index(photos, str)
    for label, name in files.items():
        matches = by_path.get(stem_of(name), [])
        if len(matches) > 1:
            inside = _named_inside(label, kind)
            named = [path for path in matches if last_name(path).casefold() == inside]
            if len(named) != 1:
                raise InputError(f"{label} could be the labels of {some(matches)}. Keep one.")
            matches = named
        if not matches:
            unmatched.append(label)
        elif other := found.labels[matches[0]]:
            raise InputError(f"{matches[0]} has two label files, {other} and {label}. Keep one.")
        else:
            found.labels[matches[0]] = label

    free = {path: name for path, name in photos.items() if not found.labels[path]}
    by_name = _index(free, lambda name: last_name(name).casefold())
    # A README or a list of classes is no label file, but an empty file is.
    for label in (path for path in unmatched if kind.is_of(path) or not head(path).strip()):
        matches = by_name.get(stem_of(last_name(label)).casefold(), [])
        if is_renamed := not matches and bool(free):
            matches = by_name.get(_named_inside(label, kind), [])
        if len(matches) == 1 and not found.labels[matches[0]]:
            found.labels[matches[0]] = label
            found.renamed += [label] * is_renamed
        else:
            found.strays.append(label)
    return found
