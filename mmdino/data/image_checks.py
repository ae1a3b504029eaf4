"""Whether a loader will read image files, whole and at the size that their annotations give.

One file of each kind is really loaded. Of the others, only the header and the last bytes are read,
unless those leave doubt.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from multiprocessing import current_process, get_all_start_methods, get_context
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from mmcv.transforms import LoadImageFromFile

from mmdino.data import decoding, loading
from mmdino.data.decoding import DAMAGED, Header, Pixels, UnreadableImage
from mmdino.data.loading import LoadImage
from mmdino.errors import InputError, counted, some

ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
TIFF_PIECES = ((273, 279), (324, 325))  # the tags of strips' and tiles' offsets and lengths
SHARED_OUT = 2000  # images; with fewer, starting processes costs more than it saves
MOST_PROCESSES = 8
LISTED = 20
USE_OURS = "set its type to mmdino.LoadImage"


class Expected(NamedTuple):
    path: str
    size: tuple[int, int] | None  # (width, height)


class Loaded(NamedTuple):
    """What a loader makes of a file."""

    size: tuple[int, int]
    stored: tuple[int, int]  # before EXIF turned it
    turned: bool
    deep: bool
    alpha: bool


class Findings(NamedTuple):
    problems: list[str]
    warnings: list[str]
    bad: set[str]  # the paths that have problems


def _looks_whole(image: Any, file: BinaryIO) -> bool:
    length = file.seek(0, os.SEEK_END)
    if ending := ENDINGS.get(image.format):
        file.seek(-len(ending), os.SEEK_END)
        return file.read() == ending
    if image.format == "TIFF":
        pieces = (
            zip(*(image.tag_v2.get(t, ()) for t in tags), strict=False) for tags in TIFF_PIECES
        )
        return all(start + size <= length for piece in pieces for start, size in piece)
    if image.format == "BMP":
        file.seek(2)
        return 0 < int.from_bytes(file.read(4), "little") <= length
    return bool(image.format == "WEBP")  # which does not open if it is cut


class _Inspector:
    """Says of each path what the loader makes of it, or else why it cannot."""

    def __init__(self, loader: LoadImageFromFile) -> None:
        self.loader = loader
        self.swaps: dict[tuple[Any, ...], bool] = {}  # width and height, by kinds that have loaded

    def __call__(self, path: str) -> Loaded | str:
        try:
            with Path(path).open("rb") as file:
                return self._inspect(file)
        except FileNotFoundError:
            return "missing"
        except PermissionError:
            return "not readable"
        except UnreadableImage as error:
            return str(error)
        except Exception:  # a damaged file fails with whatever its bytes lead to
            return DAMAGED

    def _inspect(self, file: BinaryIO) -> Loaded:
        image = decoding.open_image(file)
        header = image and Header.of(image)
        if header is None or header.deep is None:
            file.seek(0)
            content = file.read()
            deep = decoding.decode(content, header).dtype != np.uint8
            height, width = self._load(content).shape[:2]
            size = width, height
            return Loaded(size, size, False, deep, bool(header and header.alpha))
        if not _looks_whole(image, file):
            image.load()
        may_swap = header.orientation >= 5 and header.size[0] != header.size[1]
        kind = header.format, header.encoding, header.deep, header.alpha, may_swap
        if kind not in self.swaps:
            file.seek(0)
            self.swaps[kind] = self._load(file.read()).shape[1::-1] != header.size
        turned = header.orientation > 1 and loading.applies_exif(self.loader)
        return Loaded(
            header.size[::-1] if self.swaps[kind] else header.size,
            header.size,
            turned and decoding.follows_exif(header.format),
            header.deep,
            header.alpha,
        )

    def _load(self, content: bytes) -> Pixels:
        if isinstance(self.loader, LoadImage):
            return self.loader.decode(content)
        if (pixels := loading.decode_as_stock(self.loader, content)) is None:
            LoadImage().decode(content)  # raises if the file itself is at fault
            raise UnreadableImage(f"of a kind that LoadImageFromFile cannot read ({USE_OURS})")
        return pixels


def upright_size(path: str) -> tuple[int, int]:
    loaded = _OURS(path)
    if isinstance(loaded, str):
        raise InputError(f"{path} is {loaded}, and its annotations give no width and height.")
    return loaded.size


_OURS = _Inspector(LoadImage())


def _in_processes(work: Callable[[str], Any], paths: Sequence[str]) -> list[Any]:
    can_fork = "fork" in get_all_start_methods() and not current_process().daemon
    if len(paths) < SHARED_OUT or not can_fork:
        return list(map(work, paths))
    # Each chunk gets a copy of `work`, which by then knows the commonest kind of file.
    first = work(paths[0])
    with get_context("fork").Pool(min(MOST_PROCESSES, os.cpu_count() or 1)) as pool:
        return [first, *pool.map(work, paths[1:], chunksize=250)]


def inspect_images(paths: Sequence[str], loader: LoadImageFromFile) -> list[Loaded | str]:
    return _in_processes(_Inspector(loader), paths)


def check_images(images: Sequence[Expected], applies_exif: bool = True) -> Findings:
    """As our loader reads them."""
    loader = LoadImage(color_type="color" if applies_exif else "color_ignore_orientation")
    return judge(images, inspect_images([image.path for image in images], loader))


def judge(images: Sequence[Expected], outcomes: Sequence[Loaded | str]) -> Findings:
    faults: dict[str, dict[str, str]] = defaultdict(dict)  # each path as it is shown
    unsure = []
    for (path, size), loaded in zip(images, outcomes, strict=True):
        if isinstance(loaded, str):
            faults[loaded][path] = path
        elif size == loaded.stored != loaded.size:
            fault = (
                "turned by EXIF on loading, but annotated as stored (remove the EXIF orientation, "
                "or load with color_type='color_ignore_orientation')"
            )
            faults[fault][path] = path
        elif size not in (None, loaded.size):
            sizes = "{} ({}x{}, not {}x{})".format(path, *loaded.size, *size or ())
            faults["of another size than the annotations say"][path] = sizes
        elif loaded.turned and loaded.size == loaded.stored:
            unsure.append(path)
    problems = [
        f"{counted(len(files), 'image')} {fault}: {some(files.values(), LISTED)}."
        for fault, files in faults.items()
    ]
    warnings = []
    if unsure:
        warnings.append(
            f"EXIF turns or mirrors {counted(len(unsure), 'image')} with no change of size, so "
            f"check that the boxes were drawn on the upright picture: {some(unsure)}."
        )
    return Findings(problems, warnings, {path for files in faults.values() for path in files})
