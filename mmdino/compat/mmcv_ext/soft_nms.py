"""Soft-NMS (Bodla et al., 2017), which torchvision lacks. mmcv too runs it on the CPU only."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

NAIVE, LINEAR, GAUSSIAN = range(3)
ZERO, ONE = np.float32(0), np.float32(1)


@njit(nogil=True, error_model="numpy")
def _decay(
    boxes: Any, scores: Any, threshold: Any, sigma: Any, floor: Any, method: int, offset: Any
) -> Any:
    """Lower `scores` in place, and return the indices that stay, in the order of their choice.

    `queue[:chosen]` are chosen and `queue[chosen:end]` wait. A box leaves by trading places with
    the first or the last that waits, which settles equal scores as mmcv does.
    """
    areas = (boxes[:, 2] - boxes[:, 0] + offset) * (boxes[:, 3] - boxes[:, 1] + offset)
    queue = np.arange(len(scores))
    chosen, end = 0, len(scores)
    while chosen < end:
        top = chosen
        for place in range(chosen + 1, end):
            if scores[queue[place]] > scores[queue[top]]:
                top = place
        best = queue[top]
        queue[top], queue[chosen] = queue[chosen], best
        chosen += 1
        left, upper, right, lower = boxes[best]
        place = chosen
        while place < end:
            other = queue[place]
            width = min(right, boxes[other, 2]) - max(left, boxes[other, 0]) + offset
            height = min(lower, boxes[other, 3]) - max(upper, boxes[other, 1]) + offset
            shared = max(ZERO, width) * max(ZERO, height)
            iou = shared / (areas[best] + areas[other] - shared)
            if method == GAUSSIAN:
                scores[other] *= np.exp(-iou * iou / sigma)
            elif iou >= threshold:
                scores[other] *= ONE - iou if method == LINEAR else ZERO
            if scores[other] < floor:
                end -= 1
                queue[place] = queue[end]
            else:
                place += 1
    return queue[:end]


def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    """Return the indices that stay. The first rows of `dets` (N, 5) get their boxes and scores."""
    corners = boxes.detach().float().contiguous().numpy()
    decayed = scores.detach().float().numpy().copy()
    limits = map(np.float32, (iou_threshold, sigma, min_score))
    kept = _decay(corners, decayed, *limits, method, np.float32(offset))
    dets[: len(kept)] = torch.from_numpy(np.column_stack([corners[kept], decayed[kept]]))
    return torch.from_numpy(kept).long()
