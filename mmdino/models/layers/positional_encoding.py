"""Sine encodings of tokens' positions and of anchors."""

import math
from types import NoneType
from typing import Annotated

import torch
from torch import Tensor, nn

from mmdino.config.options import Amount, Bounds, Count, checked
from mmdino.models.layers.pyramid import Pyramid
from mmdino.registry import MODELS


class SineEncoding(nn.Module):
    """(..., A) numbers -> (..., A * width): sines in even channels and cosines in odd ones."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, width: int, temperature: float = 10000, scale: float = 2 * math.pi) -> None:
        super().__init__()
        channels = torch.arange(width, dtype=torch.float64)
        frequencies = scale / temperature ** (2 * (channels // 2) / width)
        self.register_buffer("frequencies", frequencies.float(), persistent=False)
        self.register_buffer("phases", (channels % 2 * math.pi / 2).float(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.phases, values[..., None], self.frequencies).sin_().flatten(-2)


@MODELS.register_module()
class SinePositionalEncoding(nn.Module):
    """A pyramid -> (N, E): the encoding of each token's y, then that of its x.

    Args:
        num_feats: The channels of one axis, E / 2.
        temperature: The ratio of the highest frequency to the lowest.
        normalize: Whether positions are shares of the image, and not counts of cells.
        scale: With `normalize`, the angle that a whole side spans.
        offset: With `normalize`, what is added to a cell's number, which counts from 1.
        eps: With `normalize`, what is added to a side before dividing by it.
    """

    @checked(init_cfg=NoneType)
    def __init__(
        self,
        num_feats: Count,
        temperature: Annotated[float, Bounds(1e-6)] = 10000,
        normalize: bool = False,
        scale: Amount = 2 * math.pi,
        offset: Annotated[float, Bounds(-1)] = 0.0,
        eps: Amount = 1e-6,
    ) -> None:
        super().__init__()
        self.sines = SineEncoding(num_feats, temperature, scale if normalize else 1)
        self.normalize, self.offset, self.eps = normalize, offset, eps

    def forward(self, pyramid: Pyramid) -> Tensor:
        if not self.normalize:
            return self.sines(pyramid.cells.flip(1) + 1)
        positions = (pyramid.cells + (1 + self.offset)) / (pyramid.extents + self.eps)
        return self.sines(positions.flip(1))


class AnchorEncoding(SineEncoding):
    """(..., 4) boxes -> (..., 2E) in the order cy, cx, w, h; or (..., 2) points -> (..., E)."""

    def __init__(self, embed_dims: int) -> None:
        super().__init__(embed_dims // 2)

    def forward(self, values: Tensor) -> Tensor:
        cx, cy, size = values.split([1, 1, values.shape[-1] - 2], -1)
        return super().forward(torch.cat([cy, cx, size], -1))
