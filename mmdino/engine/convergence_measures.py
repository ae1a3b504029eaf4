"""The papers' measures of how well queries settle on their boxes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mmdino.utils.boxes import overlap

SAME_OBJECT = 0.5  # the least IoU


class Observation(NamedTuple):
    """Of one image."""

    matches: Tensor  # (Q,): each query's true box, or -1
    distances: Tensor  # of each matched box from its query's first anchor; none without anchors
    small: Tensor  # which of those boxes are
    detections: int
    duplicates: int


def instability(before: Mapping[str, Observation], now: Mapping[str, Observation]) -> float:
    """DN-DETR's IS: how many queries of an image have changed their box, on average."""
    return sum(int((before[key].matches != now[key].matches).sum()) for key in now) / len(now)


def top_distance(distances: Sequence[Tensor], k: int) -> float | None:
    """DINO's ATD(k): the mean of the k largest distances of all images."""
    pooled = torch.cat(list(distances))
    return pooled.topk(min(k, len(pooled))).values.mean().item() if len(pooled) else None


def count_duplicates(
    corners: Tensor, labels: Tensor, true_corners: Tensor, true_labels: Tensor
) -> int:
    """Detections, given best first, whose every fitting box a better one has taken."""
    overlaps = overlap(corners[:, None], true_corners[None], generalised=False)
    overlaps *= (labels[:, None] == true_labels) & (overlaps >= SAME_OBJECT)
    free, duplicates = torch.ones(len(true_labels), dtype=torch.bool), 0
    for row in overlaps[overlaps.any(1)]:
        if (row * free).any():
            free[(row * free).argmax()] = False
        else:
            duplicates += 1
    return duplicates
