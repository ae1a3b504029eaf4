"""mmcv's compiled CUDA op, for stacks that have it."""

import torch
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from torch import Tensor

from mmdino.ops.layout import Shapes, build_layout


def attend(value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    levels = build_layout((shapes,), (1,), value.device, "mmcv").levels[0].to(torch.int64)
    return MultiScaleDeformableAttnFunction.apply(
        value.contiguous(),
        levels[:, 1:].contiguous(),
        levels[:, 0].contiguous(),
        locations.contiguous(),
        weights.contiguous(),
        len(value),  # mmcv's step must divide the batch
    )
