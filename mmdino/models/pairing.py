"""Which detections of two views of an image are the same object."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from mmdino.utils.boxes import overlap

Scored = tuple[Tensor, Tensor, Tensor]  # (N, 4) corners, (N,) scores and (N,) labels, on the CPU


def pair_up(
    first: Scored, second: Scored, least_iou: float, any_label: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """One to one: each pair's index in `first`, its index in `second`, and how sure it is."""
    ious = overlap(first[0][:, None], second[0][None], generalised=False)
    fits = ious > least_iou
    if not any_label:
        fits &= first[2][:, None] == second[2]
    # By overlap alone, a sure detection could pair with an unsure copy of its true partner.
    gains = torch.where(fits, ious * (first[1][:, None] * second[1]).sqrt(), 0)
    rows, columns = map(torch.from_numpy, linear_sum_assignment(gains, maximize=True))
    is_pair = gains[rows, columns] > 0
    return rows[is_pair], columns[is_pair], gains[rows, columns][is_pair]
