"""Decoding in which each query has a box, refined layer by layer."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from mmdino.boxes import move
from mmdino.records import Decoded, Queries

Step = Callable[[int, Tensor, Tensor], Tensor]  # (layer, content, anchors) -> content
Regress = Callable[[int, Tensor], Tensor]  # (layer, content) -> box deltas


@dataclass(frozen=True)
class Refinement:
    logit_eps: float
    # Whether a layer's box loss also trains the layer before, through the anchor that it made.
    look_forward_twice: bool

    def decode(
        self, queries: Queries, layers: int, step: Step, regress: Regress, all_layers: bool
    ) -> Decoded:
        content, anchors = queries.content, queries.anchors
        hidden, bases = [], [anchors]
        for index in range(layers):
            content = step(index, content, anchors)
            hidden.append(content)
            if index + 1 < layers:
                with torch.set_grad_enabled(self.look_forward_twice and torch.is_grad_enabled()):
                    bases.append(move(anchors, regress(index, content), self.logit_eps))
                anchors = bases[-1].detach()
        if all_layers:
            return Decoded(torch.stack(hidden), torch.stack(bases))
        return Decoded(content[None], bases[-1][None])
