"""Dropout: how the transformer's layers configure it, and a quick mask for the CPU."""

from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.config.options import Options, Share, check, path_of, unknown
from mmdino.utils.runtime import is_eager_cpu

MANY = 1 << 16  # values; for fewer, seeding a generator costs more than it saves


def dropout(x: Tensor, probability: float, training: bool) -> Tensor:
    """F.dropout, whose mask on a CPU is drawn several times slower than NumPy gives bits."""
    if not (training and 0 < probability < 0.99 and is_eager_cpu(x) and x.numel() >= MANY):
        return F.dropout(x, probability, training)
    # torch's generator gives the seed, so that seeding, resuming and recomputing all still hold.
    generator = np.random.SFC64(int(torch.randint(1 << 62, ())))
    bits = torch.from_numpy(generator.random_raw((x.numel() + 1) // 2).view(np.int32))
    kept = bits[: x.numel()].view(x.shape).ge_(round((probability - 0.5) * 2**32))
    return x * kept.to(x.dtype).div_(1 - probability)


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p, self.training)


def probability_in(dropout_layer: Options | None, owner: object) -> float:
    """Of the option `dropout_layer`. DropPath is refused: packed tokens have no image axis."""
    layer, path = dict(dropout_layer or {}), f"{path_of(owner)}.dropout_layer"
    check(path, "type", layer.pop("type", "Dropout"), Literal["Dropout"])
    check(path, "drop_prob", probability := layer.pop("drop_prob", 0.0), Share)
    for key in layer.keys() - {"_scope_"}:
        raise unknown(path, key, ["type", "drop_prob"])
    return probability


def in_series(first: float, second: float) -> float:
    """The one dropout that equals two in a row."""
    return first + second - first * second
