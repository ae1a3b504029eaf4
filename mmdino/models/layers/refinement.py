"""How each query's anchor moves from one decoder layer to the next."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from mmdino.config.options import Epsilon, checked
from mmdino.config.slots import Slot
from mmdino.records import Decoded, Queries
from mmdino.registry import MODELS
from mmdino.utils.boxes import as_boxes, move

Step = Callable[[int, Tensor, Tensor], Tensor]  # (layer, content, anchors) -> (B, Q, E)
Regress = Callable[[int, Tensor], Tensor]  # (layer, content) -> box deltas


@MODELS.register_module()
class Refinement(nn.Module):
    """Each layer's box becomes the next layer's anchor. The head's boxes move by `forward` too.

    Args:
        logit_eps: The clamp of the inverse sigmoid, in making anchors.
        look_forward: With "twice", a layer's box loss also trains the layer before, through the
            anchor that it made.
    """

    @checked()
    def __init__(
        self, logit_eps: Epsilon = 1e-3, look_forward: Literal["twice", "once"] = "once"
    ) -> None:
        super().__init__()
        self.logit_eps, self.look_forward = logit_eps, look_forward

    def forward(self, anchors: Tensor, deltas: Tensor, logit_eps: float) -> Tensor:
        """(..., 4) boxes and the head's (..., 4) deltas -> the boxes moved."""
        return move(anchors, deltas, logit_eps)

    def next_anchors(
        self, index: int, content: Tensor, anchors: Tensor, regress: Regress
    ) -> Tensor:
        """The boxes that the head predicts from in the layer after `index`."""
        with torch.set_grad_enabled(self.look_forward == "twice" and torch.is_grad_enabled()):
            return self(as_boxes(anchors), regress(index, content), self.logit_eps)

    def decode(
        self, queries: Queries, layers: int, step: Step, regress: Regress, all_layers: bool
    ) -> Decoded:
        """Run the decoder's layers, each by `step`."""
        content, anchors = queries.content, queries.anchors
        assert anchors is not None
        hidden, bases = [], [as_boxes(anchors)]
        for index in range(layers):
            content = step(index, content, anchors)
            hidden.append(content)
            if index + 1 < layers:
                moved = self.next_anchors(index, content, anchors, regress)
                bases.append(as_boxes(moved))
                anchors = anchors if moved is anchors else moved.detach()
        if all_layers:
            return Decoded(torch.stack(hidden), torch.stack(bases), self)
        return Decoded(content[None], bases[-1][None], self)


@MODELS.register_module()
class FixedAnchors(Refinement):
    """Every layer starts from the first one's anchors, as in plain Deformable DETR."""

    def next_anchors(
        self, index: int, content: Tensor, anchors: Tensor, regress: Regress
    ) -> Tensor:
        return anchors


REFINEMENT = {"refinement": Slot(Refinement, key="refinement", lazy=True, base=Refinement)}
