"""A top-k that may be asked for more than there is."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.utils.runtime import is_exporting


def top_k(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """(B, N) -> the best `count` scores, or all N if that is fewer, and their indices."""
    kept = torch.sym_min(count, scores.shape[1])
    if not (is_exporting() and isinstance(kept, torch.SymInt)):
        values, indices = scores.topk(kept)
        return values, indices
    # TensorRT needs a constant k, so a graph for any size pads the scores and cuts the result.
    values, indices = F.pad(scores, (0, count), value=torch.finfo(scores.dtype).min).topk(count)
    return values.narrow(1, 0, kept), indices.narrow(1, 0, kept)
