"""A convolution of several maps' channels, without the copy that joining them would take."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.models.backbones.conv_norm import ConvNorm
from mmdino.models.backbones.convolution import convolved
from mmdino.utils.runtime import is_compiling, is_exporting


def _enlarged(coarse: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(coarse, like.shape[2:], mode="nearest")


def _add_enlarged(total: Tensor, coarse: Tensor) -> Tensor:
    """`total` is overwritten. At exactly twice the size, no enlarged copy is made."""
    height, width = coarse.shape[2:]
    if is_compiling() or total.requires_grad or total.shape[2:] != (2 * height, 2 * width):
        return total.add_(_enlarged(coarse, total))
    total.unflatten(3, (width, 2)).unflatten(2, (height, 2)).add_(coarse[:, :, :, None, :, None])
    return total


class JoiningConvNorm(ConvNorm):
    """A ConvNorm, with its arguments, whose input channels come as several maps."""

    def forward(  # type: ignore[override]
        self, *maps: Tensor, coarser: Tensor | None = None, pieces: int = 1
    ) -> Tensor | tuple[Tensor, ...]:
        """Returns one map or, for more `pieces`, its channels as so many maps.

        Args:
            maps: Of one size.
            coarser: A map that is enlarged to that size. Its channels come first.
            pieces: A divisor of the output channels.
        """
        if not self._is_linear(pointwise=coarser is not None):
            joined = maps if coarser is None else (_enlarged(coarser, maps[0]), *maps)
            outputs = super().forward(torch.cat(joined, 1)).chunk(pieces, 1)
        elif self.can_fold():
            weights, biases = (term.chunk(pieces) for term in self.folded())
            sums = (self._sum(maps, coarser, *pair) for pair in zip(weights, biases, strict=True))
            outputs = tuple(map(self.finish, sums))
        else:
            whole = self.normalise(self._sum(maps, coarser, self.kernel(), None))
            outputs = whole.chunk(pieces, 1) if pieces > 1 else (whole,)
        if pieces == 1:
            return outputs[0]
        return tuple(piece.contiguous(memory_format=torch.channels_last) for piece in outputs)

    def _is_linear(self, pointwise: bool) -> bool:
        """Whether the convolution is a sum over its input channels, and if asked, cell by cell."""
        conv = self.conv
        if is_exporting() or not self.has_plain_conv() or conv.groups != 1:
            return False
        return not pointwise or (*conv.kernel_size, *conv.stride, *conv.padding) == (
            1,
            1,
            1,
            1,
            0,
            0,
        )

    def _sum(
        self, maps: Sequence[Tensor], coarser: Tensor | None, weight: Tensor, bias: Tensor | None
    ) -> Tensor:
        parts = maps if coarser is None else (coarser, *maps)
        weights = list(weight.split([part.shape[1] for part in parts], 1))
        total = None
        for part in reversed(maps):
            total, bias = convolved(part, weights.pop(), bias, self.conv, total), None
        assert total is not None
        if coarser is None:
            return total
        # A 1x1 convolution commutes with enlarging, so this part runs on a quarter of the cells.
        return _add_enlarged(total, convolved(coarser, weights.pop(), None, self.conv))
