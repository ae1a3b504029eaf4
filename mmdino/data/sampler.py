"""An epoch in which each image comes once for each tile that it is worth."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mmengine.dataset import DefaultSampler

from mmdino.data.tiling import sides_in
from mmdino.models.tiling.grid import Sides
from mmdino.registry import DATA_SAMPLERS


def draws_of(image: Sides, boxes: int, tile: Sides) -> int:
    """As many as cover it. Half of the draws are placed on a box, so a sparse image needs few."""
    return max(1, round(min(np.maximum(1, np.divide(image, tile)).prod(), 2 * boxes)))


@DATA_SAMPLERS.register_module()
class TileSampler(DefaultSampler):
    """For a pipeline with RandomTile.

    Args:
        dataset: The runner supplies it.
        size: RandomTile's.
        options: DefaultSampler's.
    """

    def __init__(self, dataset: Any, size: int | Sequence[int], **options: Any) -> None:
        tile, images = sides_in(size, self), map(dataset.get_data_info, range(len(dataset)))
        counts = [draws_of((i["width"], i["height"]), len(i["instances"]), tile) for i in images]
        self.images = np.repeat(np.arange(len(counts)), counts)  # that of each draw
        self.draws = DefaultSampler(self.images, **options)
        super().__init__(dataset, **options | {"seed": self.draws.seed})

    def __len__(self) -> int:
        return len(self.draws)

    def __iter__(self) -> Iterator[int]:
        self.draws.epoch, self.draws.seed = self.epoch, self.seed
        return iter(self.images[list(self.draws)].tolist())
