"""Sine codes of tokens' places and of anchor boxes."""

import math

import torch
from torch import Tensor, nn

from mmdino.layers.pyramid import Pyramid


class SineCode(nn.Module):
    """(..., A) angles -> (..., A * width): sines in even channels and cosines in odd ones."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, width: int, temperature: float, scale: float) -> None:
        super().__init__()
        channels = torch.arange(width, dtype=torch.float64)
        frequencies = scale / temperature ** (2 * (channels // 2) / width)
        self.register_buffer("frequencies", frequencies.float(), persistent=False)
        self.register_buffer("phases", (channels % 2 * math.pi / 2).float(), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.phases, values[..., None], self.frequencies).sin_().flatten(-2)


class ImageCode(nn.Module):
    """A pyramid -> (N, 2 * width), y first."""

    def __init__(
        self, width: int, temperature: float, scale: float | None, offset: float, eps: float
    ) -> None:
        """With a `scale`, places are counted in that many to an image; otherwise in cells."""
        super().__init__()
        self.code = SineCode(width, temperature, 1 if scale is None else scale)
        self.normalise, self.offset, self.eps = scale is not None, offset, eps

    def forward(self, pyramid: Pyramid) -> Tensor:
        if not self.normalise:
            return self.code(pyramid.cells.flip(1) + 1)
        places = (pyramid.cells + (1 + self.offset)) / (pyramid.extents + self.eps)
        return self.code(places.flip(1))


class AnchorCode(SineCode):
    """(..., 4) boxes -> (..., 2E), in the order cy, cx, w, h."""

    def __init__(self, model_width: int) -> None:
        super().__init__(model_width // 2, temperature=10000, scale=2 * math.pi)

    def forward(self, values: Tensor) -> Tensor:
        cx, cy, size = values.split([1, 1, 2], -1)
        return super().forward(torch.cat([cy, cx, size], -1))
