"""Learned tables of queries, anchors and labels."""

import torch
from torch import Tensor, nn

from mmdino.utils.plain import Plain

_is_plain = Plain(nn.Embedding)


def table_of(embedding: nn.Embedding) -> Tensor:
    """All of its rows. A pruned table, for one, brings its `weight` up to date only when called."""
    weight = embedding.weight
    if _is_plain(embedding):
        return weight
    return embedding(torch.arange(len(weight), device=next(embedding.parameters()).device))
