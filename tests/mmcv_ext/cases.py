"""Inputs for mmcv's ops, and a way to run mmcv's own Python on the stand-in anywhere."""

import sys
from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest
import torch

from mmdino.compat import mmcv_ext

on_lite = pytest.mark.skipif(not mmcv_ext.is_in_use(), reason="mmcv is compiled")
CALLERS = "nms roi_align deform_conv modulated_deform_conv focal_loss multi_scale_deform_attn"


@contextmanager
def on_stand_in():
    pytest.importorskip("torchvision")  # which a stack with a compiled mmcv may lack
    stand_in = mmcv_ext.StandIn(mmcv_ext.NAME)
    with ExitStack() as stack:
        for name in CALLERS.split():
            module = sys.modules[f"mmcv.ops.{name}"]
            stack.enter_context(mock.patch.object(module, "ext_module", stand_in))
        yield


def with_gradients(function, *inputs):
    """The output, and each input's gradient for a fixed weighting of the output."""
    leaves = [tensor.detach().clone().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    weighting = torch.rand(output.shape, generator=torch.Generator().manual_seed(1)) - 0.5
    return output, *torch.autograd.grad(output, leaves, weighting.to(output))


def crowd(count, whole):
    """Overlapping boxes. Whole numbers give equal scores, empty boxes and IoUs at a threshold."""
    corner, size, scores = torch.rand(count, 2) * 12, torch.rand(count, 2) * 10, torch.rand(count)
    if whole:
        corner, size, scores = corner.round(), size.round(), scores.round(decimals=1)
    return torch.cat([corner, corner + size], dim=1), scores


def regions():
    """On two 9x11 maps at a scale of 1/2: inside, over each edge, outside, tiny and empty."""
    boxes = [
        [0, 1.3, 2.1, 15.2, 13.9],
        [1, -5, -4, 9, 7.5],
        [1, 12, 9, 30, 25],
        [0, 40, 40, 50, 50],
        [0, 6.2, 6.1, 6.9, 6.4],
        [1, 3, 3, 3, 3],
        [1, 0, 0, 22, 18],
    ]
    return torch.tensor(boxes)


# kernel, stride, padding, dilation, groups, deform_groups
CONVOLUTIONS = {
    "usual": ((3, 3), (1, 1), (1, 1), (1, 1), 1, 1),
    "uneven": ((2, 3), (2, 1), (1, 2), (1, 2), 1, 1),
    "grouped": ((3, 3), (2, 2), (1, 1), (1, 1), 2, 4),
    "a group a channel": ((1, 1), (1, 1), (0, 0), (1, 1), 4, 4),
}
# Training starts from offsets of zero, at which every sample is on a corner of the interpolation.
OFFSETS = {"zero": torch.zeros_like, "whole": torch.round, "any": torch.clone}


def convolution(name, offsets="any", dtype=torch.float32):
    """(features, offset, mask, weight, bias), and the options in the order of mmcv's functions."""
    kernel, stride, padding, dilation, groups, deform_groups = CONVOLUTIONS[name]
    features, weight = torch.randn(2, 4, 5, 6), torch.randn(4, 4 // groups, *kernel) / 4
    size = torch.conv2d(features, weight, None, stride, padding, dilation, groups).shape[2:]
    cells = deform_groups * kernel[0] * kernel[1]
    offset = OFFSETS[offsets](torch.randn(2, 2 * cells, *size) * 2)
    tensors = features, offset, torch.rand(2, cells, *size), weight, torch.randn(4)
    return [tensor.to(dtype) for tensor in tensors], CONVOLUTIONS[name][1:]


def attention():
    """(value, locations, weights), and (shapes, starts)."""
    tensors = torch.randn(2, 26, 2, 8), torch.rand(2, 5, 2, 2, 3, 2), torch.rand(2, 5, 2, 2, 3)
    return tensors, (torch.tensor([[4, 5], [2, 3]]), torch.tensor([0, 20]))
