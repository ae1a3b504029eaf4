"""What a backbone gives, found by showing it a blank image."""

from typing import NamedTuple

import torch
from torch import nn

SIDE = 128


class Level(NamedTuple):
    channels: int
    stride: float


@torch.no_grad()
def probe(backbone: nn.Module) -> list[Level]:
    first = next((m for m in backbone.modules() if isinstance(m, nn.Conv2d)), None)
    image = next(backbone.parameters()).new_zeros(1, first.in_channels if first else 3, SIDE, SIDE)
    modes = {module: module.training for module in backbone.modules()}
    try:
        backbone.eval()
        maps = backbone(image)
    finally:
        for module, training in modes.items():
            module.training = training
    if not isinstance(maps, list | tuple) or any(getattr(m, "ndim", 0) != 4 for m in maps):
        raise ValueError("it does not give a tuple of (images, channels, height, width) maps")
    return [Level(level.shape[1], SIDE / level.shape[2]) for level in maps]
