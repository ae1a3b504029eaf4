"""mmcv's compiled CUDA op, for stacks that have it."""

import torch
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from mmdino.ops.layout import Points, Shapes, build_layout


def _padded(samples: Tensor, points: Points) -> Tensor:
    """(B, Q, H, sum of points, ...) -> (B, Q, H, L, most points, ...)."""
    levels = pad_sequence(list(samples.movedim(3, 0).split(points)), batch_first=True)
    return levels.movedim((0, 1), (3, 4))


def attend(
    value: Tensor, shapes: Shapes, locations: Tensor, weights: Tensor, points: Points
) -> Tensor:
    if points:  # it takes one count, so shorter levels get points of no weight
        locations, weights = (_padded(samples, points) for samples in (locations, weights))
    levels = build_layout((shapes,), (1,), value.device, "mmcv").levels[0].to(torch.int64)
    return MultiScaleDeformableAttnFunction.apply(
        value.contiguous(),
        levels[:, 1:].contiguous(),
        levels[:, 0].contiguous(),
        locations.contiguous(),
        weights.contiguous(),
        len(value),  # mmcv's step must divide the batch
    )
