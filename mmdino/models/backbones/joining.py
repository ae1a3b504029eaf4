"""A convolution of several maps' channels, without the copy that joining them would take."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.models.backbones.conv_norm import ConvNorm
from mmdino.models.backbones.convolution import convolved, laid_out
from mmdino.utils.fixed_weights import kept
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
        else:
            parts = maps if coarser is None else (coarser, *maps)
            terms = self._terms(tuple(part.shape[1] for part in parts), pieces)
            sums = [self._sum(maps, coarser, weights, bias) for weights, bias in terms]
            if self.can_fold():
                outputs = tuple(map(self.finish, sums))
            else:
                whole = self.normalise(sums[0])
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

    @kept
    def _terms(self, widths: tuple[int, ...], pieces: int) -> list[tuple[list[Tensor], Any]]:
        """Each piece's weight for each input, and its bias. An unfolded norm takes one piece."""
        terms: Any = [self.kernel()], [None]
        if self.can_fold():
            terms = (term.chunk(pieces) for term in self.folded())
        return [
            ([laid_out(part) for part in weight.split(widths, 1)], bias)
            for weight, bias in zip(*terms, strict=True)
        ]

    def _sum(
        self, maps: Sequence[Tensor], coarser: Tensor | None, weights: list[Tensor], bias: Any
    ) -> Tensor:
        total: Any = None
        for part, weight in zip(maps, weights[-len(maps) :], strict=True):
            total, bias = convolved(part, weight, bias, self.conv, total), None
        if coarser is None:
            return total
        # A 1x1 convolution commutes with enlarging, so this part runs on a quarter of the cells.
        return _add_enlarged(total, convolved(coarser, weights[0], None, self.conv))
