"""The convolutional blocks with which the hybrid encoder mixes two levels."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.models.backbones.conv_norm import ConvNorm, is_plain
from mmdino.models.backbones.convolution import activated, laid_out
from mmdino.models.backbones.joining import JoiningConvNorm
from mmdino.utils.fixed_weights import kept

Conv = partial[ConvNorm]  # with the encoder's activation and norm


class RepUnit(nn.Module):
    """RepVGG's sum of a 3x3 and a 1x1 convolution. With fixed norms it runs as one 3x3."""

    def __init__(self, width: int, conv: Conv) -> None:
        super().__init__()
        self.conv1 = conv(width, width, 3, activation=None)
        self.conv2 = conv(width, width, activation=None)

    @kept
    def _merged(self) -> tuple[Tensor, Tensor] | None:
        wide, narrow = self.conv1, self.conv2
        if not (is_plain(wide, narrow) and wide.can_fold() and narrow.can_fold()):
            return None
        (weight, bias), (centre, more) = wide.folded(), narrow.folded()
        return laid_out(weight + F.pad(centre, [1] * 4)), bias + more

    def forward(self, x: Tensor) -> Tensor:
        if (merged := self._merged()) is None:
            return F.silu(self.conv1(x) + self.conv2(x))
        return activated(x, *merged, self.conv1.conv, "SiLU")


class CSPBlock(nn.Module):
    """RT-DETR's block: one 1x1 branch goes through RepVGG units, and the other is added to it.

    Args:
        inputs: Channels.
        outputs: Channels.
        inner: The channels of the branches.
        units: How many RepVGG units.
        conv: Makes a convolution with its norm and activation.
    """

    def __init__(self, inputs: int, outputs: int, inner: int, units: int, conv: Conv) -> None:
        super().__init__()
        self.conv1, self.conv2 = (JoiningConvNorm(inputs, inner, **conv.keywords) for _ in range(2))
        self.bottlenecks = nn.Sequential(*(RepUnit(inner, conv) for _ in range(units)))
        self.conv3 = nn.Identity() if inner == outputs else conv(inner, outputs)

    def forward(self, *maps: Tensor, coarser: Tensor | None = None) -> Tensor:
        """The input is the channels of `coarser`, once it is enlarged, and then those of `maps`."""
        deep, shallow = (conv(*maps, coarser=coarser) for conv in (self.conv1, self.conv2))
        return self.conv3(self.bottlenecks(deep) + shallow)


class GELANBlock(nn.Module):
    """D-FINE's block: half of the channels go through two CSP blocks, and all results are mixed.

    It takes CSPBlock's arguments.
    """

    def __init__(self, inputs: int, outputs: int, inner: int, units: int, conv: Conv) -> None:
        super().__init__()
        self.cv1 = JoiningConvNorm(inputs, 2 * outputs, **conv.keywords)
        self.cv2, self.cv3 = (
            nn.Sequential(CSPBlock(width, inner, inner, units, conv), conv(inner, inner, 3))
            for width in (outputs, inner)
        )
        self.cv4 = JoiningConvNorm(2 * outputs + 2 * inner, outputs, **conv.keywords)

    def forward(self, *maps: Tensor, coarser: Tensor | None = None) -> Tensor:
        other, half = self.cv1(*maps, coarser=coarser, pieces=2)
        first = self.cv2(half)
        return self.cv4(other, half, torch.cat([first, self.cv3(first)], 1))
