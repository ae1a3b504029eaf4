"""Train and validate by tiles, where resizing whole images would leave boxes of a few pixels."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config
from numpy.typing import NDArray

from mmdino.apis.detect.views import Tile, sides_of, tiled
from mmdino.apis.init import pipelines
from mmdino.apis.init.survey import Survey
from mmdino.data.annotations import ImageInfo
from mmdino.data.sampler import draws_of
from mmdino.data.tiling import OVERLAP
from mmdino.models.tiling.grid import Sides, windows_of

FEW_PIXELS = 8  # a cell of the finest feature map
ENOUGH_PIXELS = 16  # for the small boxes, in a tile as the network sees it
LEAST_SHRINKING = 3  # below this, tiles would cost many passes and gain little
SMALL_SHARE, LEAST_OF_A_CLASS = 0.1, 10
LARGE_SHARE, WHOLE_VIEWS = 0.05, 0.15  # of some class's boxes; of the draws
COUNTED_IMAGES = 200  # the fullest, whose tiles' boxes are counted


class Tiling(NamedTuple):
    size: Sides
    windows: float  # of an image in validation, on average
    draws: int  # in an epoch
    most_boxes: int  # in a tile
    whole: bool  # whether some objects are larger than a tile
    reason: str


def _sized(data: Survey, split: str) -> list[Any]:
    return [image for image in data.splits[split].annotations.images if image.size]


def usual_size(data: Survey) -> Sides:
    """That of the training image with the median area."""
    sizes = sorted((image.size for image in _sized(data, "train")), key=math.prod)
    return sizes[len(sizes) // 2]


def _small(sides: NDArray[Any], names: NDArray[Any]) -> float:
    """What a tenth of all boxes fall under or, if that is less, half of some class's."""
    order = np.argsort(names, kind="stable")
    classes = np.split(sides[order], np.unique(names[order], return_index=True)[1][1:])
    medians = [np.median(own) for own in classes if len(own) >= LEAST_OF_A_CLASS]
    return float(min([np.quantile(sides, SMALL_SHARE), *medians]))


def _most_boxes(image: ImageInfo, size: Sides) -> int:
    assert image.size is not None
    low, extent = np.hsplit(np.array([box.xywh for box in image.boxes]).reshape(-1, 4), 2)
    windows = windows_of(image.size, size, OVERLAP, image.file)
    # A box is in a tile if it is in its row and in its column.
    columns, rows = (
        (low[:, axis] < line[:, 2 + axis, None]) & ((low + extent)[:, axis] > line[:, axis, None])
        for axis, line in enumerate((windows[0], windows[:, 0]))
    )
    return int((rows.astype(np.float32) @ columns.T).max())


def choose_tiling(base: Config, data: Survey, tile: Tile) -> Tiling | None:
    """With a `tile` of None, the boxes decide."""
    (scale,), images = pipelines.scales_of(base, "val"), _sized(data, "train")
    boxes = [(box, image) for image in images for box in image.boxes]
    if tile is False or not boxes:
        return None
    extents = np.array([box.xywh[2:] for box, _ in boxes])
    names = np.unique([box.name for box, _ in boxes], return_inverse=True)[1]
    zooms = {size: np.divide(scale.applied_to(size), size) for size in {i.size for i in images}}
    zoom = np.array([zooms[image.size] for _, image in boxes])
    resized = _small((extents * zoom).min(1), names)
    if tile is None and (resized >= FEW_PIXELS or np.median(zoom.min(1)) > 1 / LEAST_SHRINKING):
        return None
    # At full resolution, unless even the small boxes have pixels to spare.
    factor = max(1, int(_small(extents.min(1), names) // ENOUGH_PIXELS))
    factor = min(factor, max(1, int(1 / np.median(zoom.min(1)) / 2)))
    own = scale.sides[0] * factor, scale.sides[1] * factor
    size = own if tile is None or tile is True else sides_of(tile, "--tile")

    every = (image for split in data.splits for image in _sized(data, split))
    fullest = sorted(every, key=lambda image: -len(image.boxes))[:COUNTED_IMAGES]
    is_large = (extents > size).any(1)
    large, labels = np.bincount(names, is_large), np.bincount(names)
    grids = [windows_of(i.size, size, OVERLAP, i.file)[..., 0].size for i in _sized(data, "val")]
    return Tiling(
        size,
        float(np.mean(grids or [1])),
        sum(draws_of(image.size, len(image.boxes), size) for image in images),
        max(_most_boxes(image, size) for image in fullest),
        bool((large > LARGE_SHARE * labels).any()),
        f"in whole images, the small boxes would be {resized:.1f} pixels across"
        if tile is None
        else "--tile or the weights' own run asks for that",
    )


def _tiled_for_training(steps: Sequence[Any], tiling: Tiling) -> list[Any]:
    after = 1 + next(n for n, step in enumerate(steps) if step["type"] == "LoadAnnotations")
    whole = {"whole": WHOLE_VIEWS} if tiling.whole else {}
    return [
        *steps[:after],
        {"type": "mmdino.RandomTile", "size": tiling.size, **whole},
        *steps[after:],
    ]


def use_tiles(base: Config, tiling: Tiling) -> None:
    training = base.train_dataloader
    base.train_pipeline = training.dataset.pipeline = _tiled_for_training(
        training.dataset.pipeline, tiling
    )
    training.sampler = {"type": "mmdino.TileSampler", "size": tiling.size, "shuffle": True}
    options = {"size": tiling.size, "whole": tiling.whole}
    base.test_pipeline = tiled(base.val_dataloader.dataset.pipeline, options)
    for stage in ("val", "test"):
        base[f"{stage}_dataloader"].update(batch_size=1)  # each holds an image at full size
        base[f"{stage}_dataloader"].dataset.pipeline = base.test_pipeline
