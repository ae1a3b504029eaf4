"""A convolution, a shortcut and a ReLU, in one pass over memory where the CPU can."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.runtime import is_cpu_autocast, is_eager_cpu


def _can_fuse(x: Tensor, weight: Tensor, bias: Tensor) -> bool:
    """oneDNN's fused ops, which torch's own compiler calls, have no gradient and no autocast."""
    return (
        is_eager_cpu(x)
        and x.dtype == torch.float32
        and torch.backends.mkldnn.is_available()
        and bool(torch.backends.mkldnn.enabled)
        and not any(tensor.requires_grad for tensor in (x, weight, bias))
        and not is_cpu_autocast()
    )


def rectified(
    x: Tensor, weight: Tensor, bias: Tensor, conv: Any, shortcut: Tensor | None
) -> Tensor:
    """relu(convolution + shortcut), with `conv`'s geometry. `shortcut` may be overwritten."""
    if _can_fuse(x, weight, bias) and (shortcut is None or not shortcut.requires_grad):
        given = weight, bias, conv.padding, conv.stride, conv.dilation, conv.groups
        if shortcut is None:
            return torch.ops.mkldnn._convolution_pointwise(x, *given, "relu", [], None)
        return torch.ops.mkldnn._convolution_pointwise_.binary(
            shortcut, x, *given, "add", 1.0, "relu", [], None
        )
    out = F.conv2d(x, weight, bias, conv.stride, conv.padding, conv.dilation, conv.groups)
    return (out if shortcut is None else out.add_(shortcut)).relu_()
