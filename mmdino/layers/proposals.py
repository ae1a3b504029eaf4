"""DINO's query selection: the encoder's most confident cells become anchors."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.layers.pyramid import Pyramid

FINEST_SIZE = 0.05  # of a cell's proposal; it doubles with each level
MARGIN = 0.01  # a proposal with a number this near to 0 or 1 is invalid


def select_proposals(
    memory: Pyramid,
    count: int,
    project: Callable[[Tensor], Tensor],
    classify: Callable[[Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """The (B, Q, E) projected features and (B, Q, 4) box logits of the best cells, in rank order.

    Invalid and padded cells compete too, as in trained models: with a zero feature and a box at
    infinity. An image with fewer than `count` cells gives them all.
    """
    blank = memory.tokens.shape[0]  # one more row stands for every such cell
    sizes = (FINEST_SIZE * 2.0**memory.levels)[:, None].expand(-1, 2)
    boxes = torch.cat([memory.centres, sizes], 1)
    valid = ((boxes > MARGIN) & (boxes < 1 - MARGIN)).all(1)
    rows = memory.pad(torch.arange(blank, device=valid.device).where(valid, blank), fill=blank)
    tokens = F.pad(memory.tokens, (0, 0, 0, 1))
    # Only the chosen rows are trained, so they are projected again and the rest keep no graph.
    with torch.no_grad():
        scores = classify(project(tokens)).amax(1)
    chosen = rows.gather(1, scores[rows].topk(torch.sym_min(count, rows.shape[1])).indices)
    logits = F.pad(boxes.logit(), (0, 0, 0, 1), value=torch.inf)
    features = tokens.index_select(0, chosen.flatten()).unflatten(0, chosen.shape)
    return project(features), logits[chosen]
