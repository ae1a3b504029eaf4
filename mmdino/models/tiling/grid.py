"""Where an image's tiles lie."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mmdino.errors import InputError

MOST_TILES = 20_000
Sides = tuple[int, int]  # (width, height)


def _starts(length: int, side: int, overlap: float) -> NDArray[Any]:
    """Evenly spread from edge to edge, so that all tiles are of one size."""
    count = 1 + math.ceil(max(0, length - side) / (side * (1 - overlap)))
    return np.linspace(0, max(0, length - side), count).round().astype(int)


def windows_of(image: Sides, tile: Sides, overlap: float, name: str = "An image") -> NDArray[Any]:
    """(rows, columns, 4) corners. Neighbours share at least `overlap` of a side."""
    xs, ys = (_starts(length, side, overlap) for length, side in zip(image, tile, strict=True))
    if len(xs) * len(ys) > MOST_TILES:
        made = "{}x{}, which makes {:,} tiles of {}x{}".format(*image, len(xs) * len(ys), *tile)
        raise InputError(f"{name} is {made}. The limit is {MOST_TILES:,}: use larger ones.")
    low = np.stack(np.meshgrid(xs, ys), -1)
    return np.concatenate([low, low + np.minimum(tile, image)], -1)


@dataclass(frozen=True, repr=False, eq=False)
class Tiles:
    """A sample's `tiles`. Each is cut only when it is needed, so they take no memory meanwhile."""

    image: NDArray[Any]  # (height, width, ...) as it was loaded
    windows: NDArray[Any]  # (rows, columns, 4) corners
    prepare: Callable[[NDArray[Any]], dict[str, Any]]  # pixels -> `inputs` and `data_samples`
    whole: bool  # whether the model also looks at the whole image, for large objects

    def __deepcopy__(self, memo: dict[int, Any]) -> "Tiles":
        """mmengine copies a sample's facts whenever it moves it."""
        return self

    def batch_of(self, window: NDArray[Any]) -> dict[str, list[Any]]:
        x1, y1, x2, y2 = window
        return {key: [part] for key, part in self.prepare(self.image[y1:y2, x1:x2].copy()).items()}
