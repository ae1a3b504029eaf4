"""Box arithmetic. Everything broadcasts, and nothing waits on the device."""

import torch
from torch import Tensor


def to_corners(boxes: Tensor) -> Tensor:
    centre, size = boxes.chunk(2, -1)
    return torch.cat([centre.sub(size, alpha=0.5), centre.add(size, alpha=0.5)], -1)


def from_corners(corners: Tensor) -> Tensor:
    low, high = corners.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def logit(boxes: Tensor, eps: float) -> Tensor:
    """Unlike `torch.logit`, this bounds x and 1 - x apart, as trained checkpoints expect."""
    return (boxes.clamp(eps, 1) / (1 - boxes).clamp(eps, 1)).log()


def move(boxes: Tensor, deltas: Tensor, eps: float) -> Tensor:
    return (logit(boxes, eps) + deltas).sigmoid()


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height


def overlap(first: Tensor, second: Tensor, generalised: bool, eps: float = 1e-6) -> Tensor:
    """IoU or GIoU of corners. `eps` is the least area that is divided by, so give pixels."""
    (low1, high1), (low2, high2) = first.chunk(2, -1), second.chunk(2, -1)
    shared = _area(torch.maximum(low1, low2), torch.minimum(high1, high2))
    union = (_area(low1, high1) + _area(low2, high2) - shared).clamp(min=eps)
    if not generalised:
        return shared / union
    hull = _area(torch.minimum(low1, low2), torch.maximum(high1, high2)).clamp(min=eps)
    return shared / union - (hull - union) / hull
