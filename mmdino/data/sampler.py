"""An epoch in which each image comes several times."""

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
        self.images = len(dataset)
        super().__init__(range(self.images * times), **options)

    def __iter__(self) -> Iterator[int]:
        return (index % self.images for index in super().__iter__())
