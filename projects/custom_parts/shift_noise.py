"""Denoising queries whose boxes are moved, but keep their size."""

import torch
from torch import Tensor

from mmdino.denoising import CdnQueryGenerator
from mmdino.registry import MODELS


@MODELS.register_module()
class ShiftQueryGenerator(CdnQueryGenerator):
    """Takes `dn_cfg` as DINO's does. Negatives are moved further than positives, as before."""

    def disturb(self, corners: Tensor, amounts: Tensor) -> Tensor:
        """(..., 4) true corners from 0 to 1, and four signed amounts -> boxes as (cx, cy, w, h)."""
        low, high = corners.chunk(2, -1)
        size = high - low
        centre = ((low + high) / 2 + amounts[..., :2] * size / 2).clamp(0, 1)
        return torch.cat([centre, size.expand_as(centre)], -1)
