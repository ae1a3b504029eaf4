"""Find the paths that a file lists, which may have been written before its folder moved."""

import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from mmdino.data.formats.files import normalised
from mmdino.data.image_files import locate

SAMPLES = 40


def find_paths(
    written: Sequence[str], homes: Sequence[Path], others: Sequence[Path] = ()
) -> list[str]:
    """Absolute paths, which need not exist. All lose the same number of leading folders.

    That number, and the folder that they then start from, are those that find the most. `others`
    are tried only if `homes` have none. Between equals, what lies in a home wins, so a copied
    data set is read from the copy though its lists name the original.
    """
    paths = [posixpath.normpath(path.replace("\\", "/")) for path in written]
    distinct = list(dict.fromkeys(paths))
    sample = distinct[:: len(distinct) // SAMPLES + 1]
    homes = list(map(normalised, homes))

    def merit(way: tuple[Path, int]) -> tuple[int, bool]:
        shifted = {_shifted(path, *way) for path in sample}
        if len(shifted) < len(sample):  # train/images and val/images are not both `images`
            return 0, False
        found = [path for path in map(Path, shifted) if os.path.exists(path)]  # noqa: PTH110
        return len(found), any(path.is_relative_to(home) for path in found for home in homes)

    drops = range(1 + max((path.count("/") for path in sample), default=0))
    for bases in (homes, list(map(normalised, others))):
        best = max(((base, drop) for drop in drops for base in bases), key=merit, default=None)
        if best and merit(best)[0]:
            return [_shifted(path, *best) for path in paths]
    return [_shifted(path, homes[0], 0) for path in paths]


def _shifted(path: str, base: Path, drop: int) -> str:
    return os.path.normpath(locate(str(base), path.split("/", drop)[-1]))
