"""What a sample of a data set's files says of its deep and its transparent images."""

from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from mmcv.transforms import LoadImageFromFile

from mmdino.data import decoding, depth
from mmdino.data.loading import Rendering, is_see_through, read_bytes

DEEP, TRANSPARENT, UNKNOWN = 128, 16, 64  # files sampled, by what their headers said
THREADS = 4

Item = TypeVar("Item")


class Measured(NamedTuple):
    path: str
    values: depth.Range | None = None  # the extremes of a deep image
    see_through: bool = False


def spread(items: Sequence[Item], most: int) -> list[Item]:
    """Evenly spaced, so that the choice needs no seed."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]


def measure(paths: Sequence[str], loader: LoadImageFromFile) -> list[Measured]:
    def one(path: str) -> Measured:
        try:
            content = read_bytes(loader, path)
            header = decoding.read_header(content)
            if header and header.is_plain:
                return Measured(path)
            pixels = decoding.decode(content, header)
        except Exception:  # the checks, or the step that loads it, name a bad file
            return Measured(path)
        values = None if pixels.dtype == np.uint8 else depth.extremes(pixels)
        return Measured(path, values, bool(header and header.alpha) and is_see_through(pixels))

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(one, paths))


def range_of(images: Iterable[Measured]) -> depth.Range | None:
    extremes = [image.values for image in images if image.values]
    if not extremes:
        return None
    return depth.range_for(min(low for low, _ in extremes), max(high for _, high in extremes))


def as_stock_renders(images: Sequence[Measured]) -> Rendering:
    """What a model knows that mmcv's loader has shown these images."""
    is_deep = any(image.values for image in images)
    return Rendering(
        depth.UPPER_BITS if is_deep else None, not any(image.see_through for image in images)
    )
