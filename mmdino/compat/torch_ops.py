"""torch's private operators and flags that the fast paths use."""

import platform
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

BatchNorm = nn.modules.batchnorm._BatchNorm


def reshaped(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Unlike a view, this may be changed in place at no cost to the backward pass."""
    return torch.ops.aten._unsafe_view(x, shape)


def convolve_with(conv: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """With `conv`'s geometry and padding mode, but these parameters."""
    return conv._conv_forward(x, weight, bias)


def fused_activation(
    conv: Any, x: Tensor, weight: Tensor, bias: Tensor, name: str, bounds: Sequence[float] = ()
) -> Tensor:
    """A convolution and "relu", "swish" or "hardtanh", in one pass of oneDNN."""
    given = weight, bias, conv.padding, conv.stride, conv.dilation, conv.groups
    return torch.ops.mkldnn._convolution_pointwise(x, *given, name, bounds, None)


def fused_convolution(
    conv: Any, x: Tensor, weight: Tensor, bias: Tensor | None, shortcut: Tensor, then: str | None
) -> Tensor:
    """convolution + shortcut, and `then` perhaps "relu", in one pass that overwrites `shortcut`."""
    bias = None if bias is None else bias.to(x.dtype)
    given = weight, bias, conv.padding, conv.stride, conv.dilation, conv.groups
    fused = torch.ops.mkldnn._convolution_pointwise_.binary
    return fused(shortcut, x, *given, "add", 1.0, then, [], None)


def fused_pointwise(pixels: Tensor, weight: Tensor, bias: Tensor | None, relu: bool) -> Tensor:
    """A 1x1 convolution by a matrix. Its bias may be float32 whatever the rest is."""
    given = weight[..., None, None], bias, (0, 0), (1, 1), (1, 1), 1
    name = "relu" if relu else "none"
    return torch.ops.mkldnn._convolution_pointwise(pixels, *given, name, (), None)


@cache
def onednn_takes_bfloat16() -> bool:
    """It also does on a CPU with AVX-512 alone, by emulation."""
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def cpu_multiplies_bfloat16() -> bool:
    """On Arm, oneDNN emulates nothing. A torch before 2.5 cannot tell on x86."""
    is_arm = platform.machine().lower() in ("aarch64", "arm64")
    return is_arm or getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()


def cpu_attention_operator() -> Any:
    """None in a torch that has no fused attention on the CPU."""
    return getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)


def is_compiled(module: nn.Module) -> bool:
    return module._compiled_call_impl is not None


def independent_sizes() -> AbstractContextManager[Any]:
    """The compiler would assume that sizes which are equal in the first step are always so."""
    from torch.fx.experimental import _config

    return _config.patch(use_duck_shape=False)  # type: ignore[attr-defined]
