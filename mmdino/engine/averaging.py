"""Stock's weight averages for `EMAHook`, with every tensor updated in one call.

Stock works out the momentum anew for each tensor, which on a GPU waits for the device each time.
"""

from collections.abc import Container
from itertools import chain

import torch
from mmdet.models import layers
from mmengine import model as stock
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from mmdino.registry import MODELS


def _averaged(model: nn.Module, stored: Container[str]) -> list[Tensor]:
    """A buffer that is not stored is no weight. It may hold infinities, or change its shape."""
    buffers = (x for name, x in model.named_buffers() if name in stored)
    return [x for x in chain(model.parameters(), buffers) if x.is_floating_point()]


class _AllAtOnce(stock.BaseAveragedModel):
    """Takes the options of the stock class, and by default averages the buffers too."""

    def __init__(self, model: nn.Module, update_buffers: bool = True, **options: object) -> None:
        super().__init__(model, update_buffers=update_buffers, **options)

    @torch.no_grad()
    def update_parameters(self, model: nn.Module) -> None:
        averages, latest = (_averaged(each, self.avg_parameters) for each in (self.module, model))
        steps = self.steps.cpu()
        is_usual = self.update_buffers and self.interval == 1 and steps > 0
        if not is_usual or averages[0].device != latest[0].device:
            super().update_parameters(model)
            return
        # An average of 1 and a new value of 0 give the share that the average keeps.
        decay, zero = torch.tensor([1, 0], dtype=torch.float64)
        self.avg_func(decay, zero, steps)
        get_ema_multi_avg_fn(decay.item())(averages, latest, steps)
        self.steps += 1


@MODELS.register_module()
class ExpMomentumEMA(_AllAtOnce, layers.ExpMomentumEMA):
    """The authors' average, whose decay at step t is (1 - momentum) * (1 - exp(-t / gamma))."""


@MODELS.register_module()
class MomentumAnnealingEMA(_AllAtOnce, stock.MomentumAnnealingEMA):
    """Spans 1 / gamma of the steps so far, and at most 1 / momentum, so it suits any run."""
