"""Our op with the signatures of mmcv's compiled one, which its module calls on a GPU."""

import torch
from torch import Tensor

from mmdino.ops import native
from mmdino.ops.attention import MAX_HEAD_WIDTH, multi_scale_deformable_attention
from mmdino.ops.layout import build_layout, read_shapes
from mmdino.ops.selection import select_kernel


def ms_deform_attn_forward(
    value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, **_: int
) -> Tensor:
    return multi_scale_deformable_attention(value, shapes, locations, weights)


def _gradients(
    value: Tensor, shapes: Tensor, locations: Tensor, weights: Tensor, grad: Tensor
) -> tuple[Tensor, ...]:
    inputs, kernel = (value, locations, weights), select_kernel(value.device, value.dtype)
    images, tokens, _, width = value.shape
    if kernel not in native.KERNELS or width > MAX_HEAD_WIDTH or not grad.numel():
        with torch.enable_grad():  # the reference has no backward pass of its own
            leaves = [tensor.detach().requires_grad_() for tensor in inputs]
            output = multi_scale_deformable_attention(leaves[0], shapes, *leaves[1:])
            return torch.autograd.grad(output, leaves, grad)
    levels, counts = (read_shapes(shapes, tokens),) * images, (grad.shape[1],) * images
    layout = build_layout(levels, counts, value.device, kernel)
    value, locations, weights, grad = (x.flatten(0, 1).contiguous() for x in (*inputs, grad))
    # mmcv does not keep the output. Without anchors the kernels ignore it, so `grad` stands in.
    return torch.ops.mmdino.attend_backward.default(
        kernel, grad, grad, value, layout.levels, layout.owners, locations, weights, None, ()
    )


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
    *grad_inputs: Tensor,
    **_: int,
) -> None:
    grads = _gradients(value, shapes, locations, weights, grad)
    for target, source in zip(grad_inputs, grads, strict=True):
        target.copy_(source.view(target.shape))
