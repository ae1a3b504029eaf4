"""List and read the files of an export, and tell a split by its name."""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePath

from mmdino.errors import InputError

OWN_FOLDER = "_mmdino"  # the ending of the folder that `init` writes beside a config
SKIPPED = ("work_dirs", "__MACOSX", OWN_FOLDER)
PREDICTIONS = {("runs", task) for task in ("detect", "segment", "obb", "pose")}  # Ultralytics'
WORDS = {
    "train": ("train", "training", "trainval"),
    "val": ("val", "valid", "validation"),
    "test": ("test", "testing"),
}
MOST_BYTES = 256 << 20  # a LabelMe file holds its image


def split_named(name: str) -> str | None:
    words = set(re.findall("[a-z]+", name.lower()))
    return next((split for split, its in WORDS.items() if words.intersection(its)), None)


def split_of(path: Path, root: Path) -> str | None:
    """By the innermost name that says."""
    parts = path.relative_to(root).parts if path.is_relative_to(root) else path.parts[-2:]
    return next(filter(None, map(split_named, reversed(parts))), None)


def walk(
    root: Path, depth: int | None = None, strict: bool = False
) -> Iterator[tuple[Path, list[str]]]:
    """Each folder and its files, in order. With `strict`, one that cannot be listed is a fault."""

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot read {error.filename}: {error.strerror}.") from error

    for name, inner, files in os.walk(root, onerror=refuse if strict else None, followlinks=True):
        folder = Path(name)
        parts = folder.relative_to(root).parts
        above = folder.parents[: len(parts)] if folder.is_symlink() else ()
        if any(parent.resolve().is_relative_to(folder.resolve()) for parent in above):
            inner.clear()  # a link back to where we came from
            continue
        is_deepest = depth is not None and len(parts) >= depth
        left = [n for n in inner if not (is_deepest or n[0] == "." or n.endswith(SKIPPED))]
        inner[:] = sorted(n for n in left if (folder.name, n) not in PREDICTIONS)
        yield folder, sorted(name for name in files if name[0] != ".")


def files_in(folder: Path) -> list[Path]:
    return [folder / name for _, names in walk(folder, 0) for name in names]


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()  # noqa: PTH122  (pathlib is ten times slower)


def stem_of(name: str) -> str:
    """With its folders."""
    return os.path.splitext(name)[0]  # noqa: PTH122


def normalised(path: str | PurePath) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))


def head(path: str | Path) -> bytes:
    """Enough to know a format by. The zeros of UTF-16 go, so that reading can name that fault."""
    if not (Path(path).is_file() and os.access(path, os.R_OK)):
        return b""
    with Path(path).open("rb") as file:
        return file.read(1 << 16).replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")


def read_bytes(path: str | Path) -> bytes:
    try:
        with open(path, "rb") as file:  # noqa: PTH123
            if os.fstat(file.fileno()).st_size > MOST_BYTES:
                raise InputError(f"{path} is larger than the limit of {MOST_BYTES >> 20} MB.")
            return file.read()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: str | Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error}). Save it as UTF-8.") from error


def read_lines(path: str | Path) -> list[str]:
    """Those that are not blank."""
    return [text for line in read_text(path).splitlines() if (text := line.strip())]
