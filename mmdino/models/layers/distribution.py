"""D-FINE's boxes: each edge is the mean of a distribution, which every layer sharpens."""

from typing import Annotated, Any

import torch
from torch import Tensor, nn

from mmdino.config.options import Bounds, Epsilon, checked, path_of, wrong
from mmdino.errors import InputError
from mmdino.models.layers.refinement import Refinement, Regress, Step
from mmdino.records import BIN_LOGITS, BOXES, COARSE_BOXES, Decoded, Queries
from mmdino.registry import MODELS
from mmdino.utils.boxes import to_corners
from mmdino.utils.runtime import full_precision

COARSE_BRANCH = -2  # of the head
Positive = Annotated[float, Bounds(1e-6)]


class EdgeBins(nn.Module):
    """The offsets that an edge can take from its place in a reference box.

    They are finest near 0. An offset of `reg_scale` is one side of the reference.

    Args:
        reg_max: The number of bins, less one. It is even.
        reg_scale: The larger, the finer the middle bins.
        reg_range: The outermost bins lie twice this many sides from the reference's edge.
    """

    values: Tensor

    @checked()
    def __init__(
        self, reg_max: Annotated[int, Bounds(4)], reg_scale: Positive, reg_range: Positive
    ) -> None:
        super().__init__()
        if reg_max % 2:
            raise wrong(path_of(self), "reg_max", reg_max, "even")
        self.scale, half, reach = reg_scale, reg_max // 2, reg_range * reg_scale
        outward = [(1 + reach) ** (step / (half - 1)) - 1 for step in range(1, half)] + [2 * reach]
        values = [-value for value in reversed(outward)] + [0, *outward]
        self.register_buffer("values", torch.tensor(values), persistent=False)

    def boxes(self, logits: Tensor, reference: Tensor) -> Tensor:
        """(..., 4 * bins) logits of the left, top, right and bottom edges -> (..., 4) boxes."""
        offsets = (logits.unflatten(-1, (4, -1)).softmax(-1) * self.values).sum(-1) / self.scale
        (low, high), (centre, size) = offsets.chunk(2, -1), reference.chunk(2, -1)
        return torch.cat([centre + (high - low) / 2 * size, (1 + low + high) * size], -1)

    def shares(self, boxes: Tensor, reference: Tensor) -> Tensor:
        """(..., 4, bins): each edge of `boxes`, split linearly between the two bins around it."""
        (low, high), (centre, size) = to_corners(boxes).chunk(2, -1), reference.chunk(2, -1)
        reaches = torch.cat([centre - low, high - centre], -1)
        sides = torch.cat([size, size], -1) + 1e-16 * self.scale
        values = self.values.to(boxes.dtype)
        offsets = ((reaches / sides - 0.5) * self.scale).clamp(values[0], values[-1])
        left = torch.bucketize(offsets, values[1:-1], right=True)
        towards = ((offsets - values[left]) / values.diff()[left])[..., None]
        shares = offsets.new_zeros(*offsets.shape, len(values))
        pair = torch.stack([left, left + 1], -1)
        return shares.scatter_(-1, pair, torch.cat([1 - towards, towards], -1))


@MODELS.register_module()
class DistributionRefinement(Refinement):
    """The first layer predicts a coarse box. Each layer then adds to the logits of its edges.

    Args:
        reg_max: See EdgeBins. The detector supplies this and the next two.
        reg_scale: See EdgeBins.
        reg_range: See EdgeBins.
        logit_eps: The clamp of the inverse sigmoid, in making the coarse box.
    """

    @checked()
    def __init__(
        self, reg_max: int, reg_scale: float, reg_range: float, logit_eps: Epsilon = 1e-5
    ) -> None:
        super().__init__(logit_eps=logit_eps)
        self.bins = EdgeBins(reg_max, reg_scale, reg_range)

    def decode(
        self, queries: Queries, layers: int, step: Step, regress: Regress, all_layers: bool
    ) -> Decoded:
        content, anchors = queries.content, queries.anchors
        assert anchors is not None
        steps: list[Any] = []
        for index in range(layers):
            before, content = content, step(index, content, anchors)
            if index == 0:
                coarse = self(anchors, regress(COARSE_BRANCH, content), self.logit_eps)
                logits = regress(index, content)
                if logits.shape[-1] != 4 * len(self.bins.values):
                    raise InputError("DistributionRefinement needs DFINEHead, which gives bins.")
            else:
                logits = logits + regress(index, content + before.detach())
            with full_precision(logits.device):
                boxes = self.bins.boxes(logits, coarse.detach())
            steps.append((content, anchors, logits, boxes))
            anchors = boxes.detach()
        hidden, bases, logits, boxes = map(
            torch.stack, zip(*(steps if all_layers else steps[-1:]), strict=True)
        )
        extras = {BIN_LOGITS: logits, BOXES: boxes, COARSE_BOXES: coarse.expand_as(boxes)}
        return Decoded(hidden, bases, self, extras)
