"""An epoch in which each image comes several times."""

import copy
from collections.abc import Iterator, Sized
from typing import Any

from mmengine.dataset import DefaultSampler

from mmdino.config.options import Count, check
from mmdino.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class RepeatSampler(DefaultSampler):
    """For images that give another tile each time.

    Args:
        dataset: The runner supplies it.
        times: How often an image comes in an epoch.
        options: DefaultSampler's.
    """

    def __init__(self, dataset: Sized, times: Count, **options: Any) -> None:
        check("train_dataloader.sampler", "times", times, Count)
        super().__init__(dataset, **options)
        self.times = times

    def __len__(self) -> int:
        return super().__len__() * self.times

    def __iter__(self) -> Iterator[int]:
        turn, indices = copy.copy(self), list[int]()
        for turn.epoch in range(self.epoch * self.times, (self.epoch + 1) * self.times):
            indices += DefaultSampler.__iter__(turn)
        return iter(indices)
