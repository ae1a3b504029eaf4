"""DINO's query selection: the encoder's most confident cells become anchors."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.layers.pyramid import Pyramid

FINEST_SIZE = 0.05  # of a cell's proposal; it doubles with each level
MARGIN = 0.01  # a proposal with a number this near to 0 or 1 is invalid


class Candidates(NamedTuple):
    """Invalid and padded cells compete too, as in trained models.

    One last row stands for all of those, with a zero feature and a box at infinity.
    """

    tokens: Tensor  # (N + 1, E)
    box_logits: Tensor  # (N + 1, 4)
    rows: Tensor  # (B, S): the row of each cell of the padded batch

    @classmethod
    def of(cls, memory: Pyramid) -> "Candidates":
        blank = memory.tokens.shape[0]
        sizes = (FINEST_SIZE * 2.0**memory.levels)[:, None].expand(-1, 2)
        boxes = torch.cat([memory.centres, sizes], 1)
        valid = ((boxes > MARGIN) & (boxes < 1 - MARGIN)).all(1)
        return cls(
            F.pad(memory.tokens, (0, 0, 0, 1)),
            F.pad(boxes.logit(), (0, 0, 0, 1), value=torch.inf),
            memory.pad(torch.arange(blank, device=valid.device).where(valid, blank), fill=blank),
        )

    def tokens_at(self, rows: Tensor) -> Tensor:
        return self.tokens.index_select(0, rows.flatten()).unflatten(0, rows.shape)


def best_cells(scores: Tensor, count: int) -> Tensor:
    """(B, S) scores -> (B, Q) cells in rank order. An image with fewer cells gives them all."""
    return scores.topk(torch.sym_min(count, scores.shape[1])).indices
