"""Dropout: how the transformer's layers configure it, and a quick mask for the CPU."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.config.options import Options, Share, check, path_of, unknown, unscoped
from mmdino.models.layers.linear import linear
from mmdino.utils.runtime import is_eager_cpu

MANY = 1 << 16  # values; for fewer, seeding a generator costs more than it saves
PIECE = 1 << 18


def is_quick(x: Tensor, probability: float) -> bool:
    """On a CPU, torch draws a mask several times slower than NumPy gives bits."""
    return 0 < probability < 0.99 and is_eager_cpu(x) and x.numel() >= MANY


def _drop_(values: Tensor, probability: float) -> Tensor:
    """Zero a share of contiguous values, in pieces that stay in the cache."""
    # torch's generator gives the seed, so that seeding, resuming and recomputing all still hold.
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    for piece in values.view(-1).split(PIECE):
        bits = torch.from_numpy(generator.random_raw((len(piece) + 1) // 2).view(np.int32))
        piece.mul_(bits[: len(piece)].ge_(round((probability - 0.5) * 2**32)))
    return values


def dropout(x: Tensor, probability: float, training: bool) -> Tensor:
    if not (training and is_quick(x, probability)):
        return F.dropout(x, probability, training)
    return x * _drop_(x.new_full(x.shape, 1 / (1 - probability)), probability)


def linear_relu_dropout(x: Tensor, layer: nn.Linear, probability: float) -> Tensor:
    """With no mask to store: the ReLU passes no gradient where a value was dropped before it."""
    scale = 1 / (1 - probability)
    hidden = linear(x, layer.weight * scale, layer.bias * scale).contiguous()
    _drop_(hidden.detach(), probability)
    return hidden.relu_()


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


def probability_in(dropout_layer: Options | None, owner: object) -> float:
    """Of the option `dropout_layer`. DropPath is refused: packed tokens have no image axis."""
    layer, path = unscoped(dropout_layer), f"{path_of(owner)}.dropout_layer"
    check(path, "type", layer.pop("type", "Dropout"), Literal["Dropout"])
    check(path, "drop_prob", probability := layer.pop("drop_prob", 0.0), Share)
    for key in layer:
        raise unknown(path, key, ["type", "drop_prob"])
    return probability


def in_series(first: float, second: float) -> float:
    """The one dropout that equals two in a row."""
    return first + second - first * second
