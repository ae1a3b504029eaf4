"""Box arithmetic. Everything broadcasts, and nothing waits on the device."""

import torch
import torch.nn.functional as F
from torch import Tensor


def to_corners(boxes: Tensor) -> Tensor:
    """A negative side, as D-FINE can predict, counts as 0."""
    centre, size = boxes.chunk(2, -1)
    size = size.clamp(min=0)
    return torch.cat([centre.sub(size, alpha=0.5), centre.add(size, alpha=0.5)], -1)


def from_corners(corners: Tensor) -> Tensor:
    low, high = corners.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def as_boxes(anchors: Tensor) -> Tensor:
    """A point becomes the box whose size has the logit 0, so that deltas alone set its size."""
    return anchors if anchors.shape[-1] == 4 else F.pad(anchors, (0, 2), value=0.5)


def logit(boxes: Tensor, eps: float) -> Tensor:
    """Unlike `torch.logit`, this bounds x and 1 - x apart, as trained checkpoints expect."""
    return (boxes.clamp(eps, 1.0) / (1 - boxes).clamp(eps, 1.0)).log()


def move(boxes: Tensor, deltas: Tensor, eps: float) -> Tensor:
    return (logit(boxes, eps) + deltas).sigmoid()


def _area(sides: Tensor, dim: int) -> Tensor:
    width, height = sides.clamp_(min=0).unbind(dim)
    return width * height


def overlap(
    first: Tensor, second: Tensor, generalised: bool, eps: float = 1e-6, dim: int = -1
) -> Tensor:
    """IoU or GIoU of corners along `dim`. `eps` is the least area divided by, so give pixels."""
    (low1, high1), (low2, high2) = first.chunk(2, dim), second.chunk(2, dim)
    shared = _area(torch.minimum(high1, high2).sub_(torch.maximum(low1, low2)), dim)
    union = (_area(high1 - low1, dim) + _area(high2 - low2, dim)).sub_(shared).clamp_(min=eps)
    if not generalised:
        return shared / union
    hull = _area(torch.maximum(high1, high2).sub_(torch.minimum(low1, low2)), dim).clamp_(min=eps)
    return (shared / union).addcdiv_(union, hull).sub_(1)
