"""Keep batches that are too small from spoiling a model's batch norms."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from mmdino.compat.torch_ops import BatchNorm
from mmdino.config.options import Count, checked
from mmdino.registry import HOOKS


@HOOKS.register_module()
class SmallBatchHook(Hook):
    """In a step with few images, batch norms use their stored statistics and leave them alone.

    A model that learns on the statistics of one or two images meets others in a test. This covers
    a `batch_size` lowered to fit a GPU, and an epoch's last batch.

    Args:
        least_images: The fewest whose own statistics are used. SyncBN counts those of all ranks.
    """

    @checked()
    def __init__(self, least_images: Count = 4) -> None:
        self.least_images = least_images
        self.paused: list[nn.Module] = []

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        images = len(data_batch["inputs"])
        for module in runner.model.modules() if images < self.least_images else ():
            if isinstance(module, BatchNorm) and module.training:
                ranks = runner.world_size if isinstance(module, nn.SyncBatchNorm) else 1
                if images * ranks < self.least_images:
                    self.paused.append(module.eval())

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        while self.paused:
            self.paused.pop().train()
