"""The papers' two ways to disturb a box. Each takes four signed amounts a box."""

import torch
from torch import Tensor

from mmdino.utils.boxes import from_corners


def move_corners(corners: Tensor, amounts: Tensor) -> Tensor:
    """DINO: each edge moves by its amount of half the box's size.

    Edges that cross are left so, as in the authors' code: that side then counts as nearly 0.
    """
    low, high = corners.chunk(2, -1)
    half = (high - low) / 2
    return from_corners(corners.addcmul(amounts, torch.cat([half, half], -1)).clamp(0, 1))


def move_and_resize(corners: Tensor, amounts: Tensor) -> Tensor:
    """DN-DETR: the centre moves by its amounts of half the size, and the size by its of the whole.

    The four numbers are clipped, and not the corners, which may therefore leave the image.
    """
    boxes = from_corners(corners)
    size = boxes[..., 2:]
    return boxes.addcmul(amounts, torch.cat([size / 2, size], -1)).clamp(0, 1)
