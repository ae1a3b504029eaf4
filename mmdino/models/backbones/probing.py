"""What a backbone gives, found by showing it a blank image."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

SIDE = 128
RGB = 3


class Level(NamedTuple):
    channels: int
    stride: float


@torch.no_grad()
def try_out(module: nn.Module, inputs: Any) -> Any:
    """`module(inputs)` in eval mode, which leaves its batch norms as they were."""
    modes = {part: part.training for part in module.modules()}
    try:
        module.eval()
        return module(inputs)
    finally:
        for part, training in modes.items():
            part.training = training


def probe(backbone: nn.Module, channels: int | None = None) -> Any:
    """The backbone's output for a blank image, which probably has so many `channels`."""
    # The first convolution's are only a last guess: CSPDarknet's reads 12, of an RGB image.
    first = next((m.in_channels for m in backbone.modules() if isinstance(m, nn.Conv2d)), RGB)
    like, errors = next(backbone.parameters(), torch.zeros(())), []
    for count in dict.fromkeys([channels or RGB, RGB, first, 1]):
        try:
            return try_out(backbone, like.new_zeros(1, count, SIDE, SIDE))
        except Exception as error:  # a backbone may refuse an image in any way
            errors.append(error)
    raise errors[0]


def levels_of(maps: Any) -> list[Level]:
    """Of a tuple of (images, channels, height, width) maps. Anything else has none."""
    if isinstance(maps, list | tuple) and all(isinstance(m, Tensor) and m.ndim == 4 for m in maps):
        return [Level(level.shape[1], SIDE / level.shape[2]) for level in maps]
    return []
