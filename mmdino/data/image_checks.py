"""Whether image files are there, whole, and of the size that their annotations give.

Only a file's header and its last bytes are read, unless those leave doubt.
"""

import os
from collections import defaultdict
from collections.abc import Sequence
from multiprocessing import current_process, get_all_start_methods, get_context
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import mmcv
import numpy as np
from PIL import Image

from mmdino.errors import InputError, counted, some

ORIENTATION = 274  # the EXIF tag; from 5 up, width and height change places
ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
TIFF_PIECES = ((273, 279), (324, 325))  # the tags of strips' and tiles' offsets and lengths
SHARED_OUT = 2000  # images; with fewer, starting processes costs more than it saves
MOST_PROCESSES = 8
DEEP_SAMPLES = 8
LISTED = 20


class Expected(NamedTuple):
    path: str
    size: tuple[int, int] | None  # (width, height)


class Header(NamedTuple):
    stored: tuple[int, int]
    orientation: int
    deep: bool  # 16 bits of grey

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if 5 <= self.orientation <= 8 else self.stored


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


def _is_turned(path: str) -> bool:
    """Whether OpenCV applies EXIF in formats other than JPEG depends on its version."""
    return not np.array_equal(mmcv.imread(path), mmcv.imread(path, "color_ignore_orientation"))


def read_header(path: str) -> Header | str:
    """The header, or why there is none."""
    try:
        with Path(path).open("rb") as file, Image.open(file) as image:
            # Asked for EXIF that it has not met yet, Pillow decodes a whole PNG.
            orientation = image.getexif().get(ORIENTATION) if "exif" in image.info else None
            turn = orientation if isinstance(orientation, int) else 1
            if turn > 1 and image.format not in ("JPEG", "MPO") and not _is_turned(path):
                turn = 1
            header = Header(image.size, turn, image.mode.startswith("I"))
            if not _looks_whole(image, file):
                image.load()
            return header
    except FileNotFoundError:
        return "missing"
    except PermissionError:
        return "not readable"
    except Image.DecompressionBombError:
        return f"over the limit of {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels"
    except Exception:  # a damaged file fails with whatever its bytes lead to
        return "empty, cut short or not an image"


def upright_size(path: str) -> tuple[int, int]:
    header = read_header(path)
    if isinstance(header, str):
        raise InputError(f"{path} is {header}, and its annotations give no width and height.")
    return header.upright


def _read_headers(paths: Sequence[str]) -> list[Header | str]:
    can_fork = "fork" in get_all_start_methods() and not current_process().daemon
    if len(paths) < SHARED_OUT or not can_fork:
        return list(map(read_header, paths))
    with get_context("fork").Pool(min(MOST_PROCESSES, os.cpu_count() or 1)) as pool:
        return pool.map(read_header, paths, chunksize=250)


def check_images(images: Sequence[Expected], applies_exif: bool = True) -> Findings:
    faults: dict[str, dict[str, str]] = defaultdict(dict)  # each path as it is shown
    unsure, deep = [], []
    for (path, size), header in zip(images, _read_headers([i.path for i in images]), strict=True):
        if isinstance(header, str):
            faults[header][path] = path
            continue
        loaded = header.upright if applies_exif else header.stored
        if size == header.stored != loaded:
            fault = (
                "turned by EXIF on loading, but annotated as stored (remove the EXIF orientation, "
                "or load with color_type='color_ignore_orientation')"
            )
            faults[fault][path] = path
        elif size not in (None, loaded):
            sizes = "{} ({}x{}, not {}x{})".format(path, *loaded, *size or ())
            faults["of another size than the annotations say"][path] = sizes
        elif applies_exif and 2 <= header.orientation <= 8 and loaded == header.stored:
            unsure.append(path)
        if header.deep:
            deep.append(path)
    problems = [
        f"{counted(len(files), 'image')} {fault}: {some(files.values(), LISTED)}."
        for fault, files in faults.items()
    ]
    warnings = _too_dark(deep[:: len(deep) // DEEP_SAMPLES + 1])
    if unsure:
        warnings.append(
            f"EXIF turns or mirrors {counted(len(unsure), 'image')} with no change of size, so "
            f"check that the boxes were drawn on the upright picture: {some(unsure)}."
        )
    return Findings(problems, warnings, {path for files in faults.values() for path in files})


def _too_dark(paths: Sequence[str]) -> list[str]:
    """Loading keeps a 16-bit pixel's upper 8 bits, and many cameras fill only the lower 12."""
    brightest = max((int(np.array(Image.open(path)).max()) for path in paths), default=1 << 16)
    if brightest >= 1 << 14:
        return []
    return [
        f"16-bit images such as {paths[0]} reach only {brightest} of 65535, so the model will see "
        f"them nearly black. Multiply their pixels by {1 << 16 - brightest.bit_length()}."
    ]
