"""The Numba and Triton kernels as PyTorch operators, so that autograd and `compile` see them."""

from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from mmdino.ops.first_order import first_order_only
from mmdino.ops.layout import build_layout, read_shapes

KERNELS = ("numba", "triton")
NO_SECOND_DERIVATIVE = (
    "Deformable attention's {} kernel has no second derivative, which a gradient penalty needs. "
    "Only kernel='reference' can have one."
)
_INPUTS = (
    "Tensor value, Tensor levels, Tensor owners, Tensor positions, Tensor weights, Tensor? anchors"
)
# The Library class and not `custom_op`, which torch 2.1 lacks.
_library = torch.library.Library("mmdino", "DEF")
_library.define(f"attend(str kernel, {_INPUTS}) -> Tensor")
_library.define(
    f"attend_backward(str kernel, Tensor grad, Tensor output, {_INPUTS})"
    " -> (Tensor, Tensor, Tensor)"
)
_library.define(
    "locate(Tensor shapes, SymInt images, SymInt tokens, SymInt queries, Device device)"
    " -> (Tensor, Tensor)"
)


@cache
def _module(kernel: str) -> ModuleType:
    return import_module(f"mmdino.ops.{kernel}_kernel")


def _forward_shape(kernel: str, value: Tensor, levels: Tensor, owners: Tensor, *_: Any) -> Tensor:
    return value.new_empty(owners.shape[0], value.shape[1] * value.shape[2])


def _backward_shapes(kernel: str, *tensors: Tensor) -> tuple[Tensor, ...]:
    _, _, value, _, _, positions, weights, _ = tensors
    return tuple(torch.empty_like(tensor) for tensor in (value, positions, weights))


def _locate(
    shapes: Tensor, images: int, tokens: int, queries: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """A layout's levels and owners. As an operator, it reads `shapes` when a graph runs."""
    layout = build_layout((read_shapes(shapes, tokens),) * images, (queries,) * images, device, "")
    return layout.levels.clone(), layout.owners.clone()  # a graph may reuse their memory


def _locate_shapes(
    shapes: Tensor, images: int, tokens: int, queries: int, device: torch.device
) -> tuple[Tensor, ...]:
    sizes = (images, shapes.shape[0], 3), (images * queries,)
    return tuple(torch.empty(size, dtype=torch.int32, device=device) for size in sizes)


for _device in ("CPU", "CUDA"):
    _library.impl("locate", _locate, _device)
    _library.impl("attend", lambda kernel, *args: _module(kernel).forward(*args), _device)
    _library.impl("attend_backward", lambda kernel, *args: _module(kernel).backward(*args), _device)
_library.impl("locate", _locate_shapes, "Meta")
_library.impl("attend", _forward_shape, "Meta")
_library.impl("attend_backward", _backward_shapes, "Meta")


class Attend(torch.autograd.Function):
    """Takes contiguous tensors. Anchors get no gradient."""

    @staticmethod
    def forward(
        ctx: Any,
        kernel: str,
        value: Tensor,
        levels: Tensor,
        owners: Tensor,
        positions: Tensor,
        weights: Tensor,
        anchors: Tensor | None,
    ) -> Tensor:
        inputs = value, levels, owners, positions, weights, anchors
        output = torch.ops.mmdino.attend.default(kernel, *inputs)
        ctx.kernel = kernel
        ctx.save_for_backward(output, *inputs)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, message = ctx.saved_tensors, NO_SECOND_DERIVATIVE.format(ctx.kernel)
        with torch.no_grad():
            grads = torch.ops.mmdino.attend_backward.default(ctx.kernel, grad.contiguous(), *saved)
        value, positions, weights = (first_order_only(x, (grad, saved[0]), message) for x in grads)
        return None, value, None, None, positions, weights, None
