"""A convolution, a shortcut and an activation, by the quickest way that the device has."""

import threading
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.compat.torch_ops import convolve_with, fused_activation, fused_convolution, reshaped
from mmdino.models.backbones.tf32 import (
    ConvolutionProduct,
    convolutions_use_tf32,
    products_use_tf32,
)
from mmdino.utils.fixed_weights import are_weights_fixed
from mmdino.utils.precision import has_fused_ops
from mmdino.utils.runtime import is_compiling, lowered

Activation = Literal["ReLU", "SiLU"]


def can_fuse(x: Tensor, weight: Tensor, bias: Tensor | None, conv: Any) -> bool:
    is_padded_plainly = conv.padding_mode == "zeros" and not isinstance(conv.padding, str)
    return is_padded_plainly and has_fused_ops(x, weight, bias)


def _can_take(shortcut: Tensor, x: Tensor) -> bool:
    return not shortcut.requires_grad and shortcut.dtype == x.dtype


def _is_gpu(x: Tensor) -> bool:
    return x.is_cuda and not is_compiling()


def _precisions_differ(x: Tensor) -> bool:
    """Whether a product of `x` would be rounded otherwise than a convolution of it."""
    if not _is_gpu(x) or x.dtype != torch.float32 or torch.is_autocast_enabled():
        return False
    return products_use_tf32() != convolutions_use_tf32()


def _is_product(x: Tensor, conv: Any) -> bool:
    plain = conv.kernel_size == (1, 1) and conv.padding == (0, 0) and conv.groups == 1
    if not plain or torch.jit.is_tracing():
        return False
    # cuDNN plans a convolution anew for each image size, which takes longer than running it.
    if _is_gpu(x):
        # Threads that each set and restored the precision flag would disturb one another.
        return threading.current_thread() is threading.main_thread() or not _precisions_differ(x)
    # oneDNN's gradient of a narrow, strided one overruns a buffer (uxlfoundation/oneDNN#6035).
    return x.is_cpu and conv.stride != (1, 1) and conv.in_channels < 16


def _product(x: Tensor, weight: Tensor, bias: Tensor | None, conv: Any) -> Tensor:
    """A 1x1 convolution, as (B, height, width, channels)."""
    if conv.stride != (1, 1):
        x = x[..., :: conv.stride[0], :: conv.stride[1]]
    cells = x.permute(0, 2, 3, 1)
    product: Any = ConvolutionProduct.apply if _precisions_differ(x) else F.linear
    rows = product(cells.flatten(0, 2), weight.flatten(1), bias)
    return reshaped(rows, (*cells.shape[:3], len(weight)))


def _as_kernel(weight: Tensor) -> Tensor:
    return weight.view(*weight.shape, 1, 1) if weight.dim() == 2 else weight


def laid_out(weight: Tensor) -> Tensor:
    """A weight in the pass's type. A fixed one gets its channels last, as a convolution copies it.

    oneDNN's own layouts would save a little more, but each suits only some sizes of map, and
    changing from one to another takes many times as long as the convolution.
    """
    weight = lowered(weight)
    return weight.contiguous(memory_format=torch.channels_last) if are_weights_fixed() else weight


def convolved(
    x: Tensor, weight: Tensor, bias: Tensor | None, conv: Any, shortcut: Tensor | None = None
) -> Tensor:
    """With `conv`'s geometry, plus `shortcut`, which may be overwritten.

    The weight of a 1x1 convolution may be a matrix.
    """
    x = lowered(x)
    if _is_product(x, conv):
        out = _product(x, weight, bias, conv)
        out = out if shortcut is None else out.add_(shortcut.permute(0, 2, 3, 1))
        return out.permute(0, 3, 1, 2)
    if shortcut is not None and can_fuse(x, weight, bias, conv) and _can_take(shortcut, x):
        return fused_convolution(conv, x, _as_kernel(weight), bias, shortcut, None)
    out = convolve_with(conv, x, _as_kernel(weight), bias)
    return out if shortcut is None else out.add_(shortcut)


def activate(x: Tensor, activation: Activation | None, in_place: bool = True) -> Tensor:
    if activation == "SiLU":  # its gradient needs its input
        return F.silu(x, inplace=in_place and not x.requires_grad)
    return F.relu(x, inplace=in_place) if activation else x


def activated(
    x: Tensor, weight: Tensor, bias: Tensor, conv: Any, activation: Activation | None
) -> Tensor:
    if activation == "ReLU":
        return rectified(x, weight, bias, conv, None)
    x = lowered(x)
    if activation and can_fuse(x, weight, bias, conv):
        return fused_activation(conv, x, _as_kernel(weight), bias, "swish")
    return activate(convolved(x, weight, bias, conv), activation)


def rectified(
    x: Tensor, weight: Tensor, bias: Tensor, conv: Any, shortcut: Tensor | None
) -> Tensor:
    """relu(convolution + shortcut). `shortcut` may be overwritten."""
    x = lowered(x)
    if _is_product(x, conv):
        out = _product(x, weight, bias, conv)
        out = out if shortcut is None else out.add_(shortcut.permute(0, 2, 3, 1))
        return out.relu_().permute(0, 3, 1, 2)
    if can_fuse(x, weight, bias, conv):
        if shortcut is None:
            return fused_activation(conv, x, _as_kernel(weight), bias, "relu")
        if _can_take(shortcut, x):
            return fused_convolution(conv, x, _as_kernel(weight), bias, shortcut, "relu")
    return convolved(x, weight, bias, conv, shortcut).relu_()
