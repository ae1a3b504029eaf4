"""Matrix products at the precision that torch's flags give to convolutions.

By default cuDNN's convolutions use TF32 and cuBLAS's products do not. A convolution that is run as
a product must follow the first flag, in the backward pass too.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_CUDNN: Any = torch.backends.cudnn
_MATMUL: Any = torch.backends.cuda.matmul
# From torch 2.9 each operator has its own setting, and reading `allow_tf32` can raise.
_BY_OPERATOR = hasattr(_CUDNN, "conv")


def products_use_tf32() -> bool:
    return _MATMUL.fp32_precision == "tf32" if _BY_OPERATOR else _MATMUL.allow_tf32


def convolutions_use_tf32() -> bool:
    if not _CUDNN.enabled:  # torch's own convolutions are products
        return products_use_tf32()
    return _CUDNN.conv.fp32_precision == "tf32" if _BY_OPERATOR else _CUDNN.allow_tf32


@contextmanager
def _products_as_convolutions() -> Iterator[None]:
    wanted = convolutions_use_tf32()
    if _BY_OPERATOR:
        before, _MATMUL.fp32_precision = _MATMUL.fp32_precision, "tf32" if wanted else "ieee"
    else:
        before, _MATMUL.allow_tf32 = torch.get_float32_matmul_precision(), wanted
    try:
        yield
    finally:
        if _BY_OPERATOR:
            _MATMUL.fp32_precision = "none"  # it then inherits torch's wider settings again
            if _MATMUL.fp32_precision != before:
                _MATMUL.fp32_precision = before
        else:
            torch.set_float32_matmul_precision(before)


class ConvolutionProduct(torch.autograd.Function):
    """`F.linear` of (rows, channels). It sets a flag of the whole process while it runs."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        of_rows, of_weight, _ = ctx.needs_input_grad
        ctx.save_for_backward(rows if of_weight else None, weight if of_rows else None)
        with _products_as_convolutions():
            return F.linear(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        with _products_as_convolutions():
            return (
                None if weight is None else grad @ weight,
                None if rows is None else grad.T @ rows,
                grad.sum(0) if ctx.needs_input_grad[2] else None,
            )
