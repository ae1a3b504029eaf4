"""Gradients that refuse to be differentiated again.

torch's `once_differentiable` raises only if the incoming gradient has a graph. Under a gradient
penalty it often has none, and the second-order term is then dropped without a word.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


class _Refusing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, message: str, gradient: Tensor, *sources: Tensor) -> Tensor:
        ctx.message = message
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> None:
        raise RuntimeError(ctx.message)


def first_order_only(gradient: Tensor, sources: Sequence[Tensor], message: str) -> Tensor:
    """For a `backward`: `gradient`, tied to all that it depends on by a node that raises."""
    return _Refusing.apply(message, gradient, *sources) if torch.is_grad_enabled() else gradient
