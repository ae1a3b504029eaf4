"""Run the kernel that a layout names."""

import torch
from torch import Tensor

from mmdino.ops import reference
from mmdino.ops.layout import Layout, Points
from mmdino.ops.native import KERNELS, Attend
from mmdino.utils.runtime import widen


def attend(
    value: Tensor,
    layout: Layout,
    positions: Tensor,
    weights: Tensor,
    anchors: Tensor | None,
    points: Points = (),
) -> Tensor:
    """With no anchors, positions are locations and weights are final. Shapes are trusted."""
    native = layout.kernel in KERNELS
    if anchors is not None and (not native or (anchors.requires_grad and torch.is_grad_enabled())):
        positions, weights = reference.resolve(layout, positions, weights, anchors, points)
        anchors = None
    if native:
        is_trained = value.requires_grad or positions.requires_grad or weights.requires_grad
        # An autograd function costs more than a small kernel.
        run = Attend.apply if is_trained else torch.ops.mmdino.attend.default
        return run(
            layout.kernel,
            value.contiguous(),
            layout.levels,
            layout.owners,
            positions.contiguous(),
            weights.contiguous(),
            None if anchors is None else widen(anchors).contiguous(),
            points,
        )
    if layout.kernel == "mmcv":
        from mmdino.ops import mmcv_kernel

        return reference.attend_packed(
            mmcv_kernel.attend, value, layout, positions, weights, points
        )
    return reference.attend_packed(reference.attend, value, layout, positions, weights, points)
