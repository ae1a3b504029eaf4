"""Images that appear more than once: as entries of one file, or as copies in two splits."""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from mmdino.data.annotations import Annotations, ImageInfo
from mmdino.errors import InputError, counted, some

BLOCK = 1 << 20
GLIMPSE = 4096


def join_entries(annotations: Annotations) -> None:
    """Make one image of each file. Apart, each entry would call the others' objects background."""
    by_file: dict[Hashable, list[ImageInfo]] = defaultdict(list)
    for image in annotations.images:
        # A file that is only scored against may leave the names blank.
        by_file[posixpath.normpath(image.file) if image.file else (image.id,)].append(image)
    repeated = [entries for entries in by_file.values() if len(entries) > 1]
    if not repeated:
        return
    if unequal := [e[0].file for e in repeated if len({p.size for p in e} - {None}) > 1]:
        raise InputError(f"{annotations.path} gives several sizes for the image {some(unequal)}.")
    twins = 0
    for first, *others in repeated:
        seen = {(box.name, box.xywh) for box in first.boxes}
        for other in others:
            new = [box for box in other.boxes if (box.name, box.xywh) not in seen]
            twins += len(other.boxes) - len(new)
            seen.update((box.name, box.xywh) for box in new)
            first.boxes.extend(new)
    annotations.notes.append(
        f"Its {len(annotations.images):,} image entries name {counted(len(by_file), 'file')}, so "
        f"joined the boxes of those that repeat: {some([entries[0].file for entries in repeated])}."
        + f" Left out {counted(twins, 'box')} that another entry also has."
        * bool(twins)
    )
    annotations.images = [entries[0] for entries in by_file.values()]


def _size(path: Path) -> int:
    return path.stat().st_size


def _middle(path: Path) -> tuple[int, int]:
    with path.open("rb") as file:
        file.seek(_size(path) // 2)
        return _size(path), hash(file.read(GLIMPSE))


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(BLOCK):
            digest.update(block)
    return digest.digest()


def copies_among(files: Iterable[Path], originals: Iterable[Path]) -> list[Path]:
    """The files that have an original's bytes. Only those that cheaper tests leave are read."""
    files, originals = list(files), list(originals)
    tests: tuple[Callable[[Path], Hashable], ...] = (_size, _middle, _digest)
    for test in tests:
        keys = {path: test(path) for path in {*files, *originals}}
        shared = {keys[path] for path in files} & {keys[path] for path in originals}
        files = [path for path in files if keys[path] in shared]
        originals = [path for path in originals if keys[path] in shared]
    return files
