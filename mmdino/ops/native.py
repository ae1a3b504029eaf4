"""The Numba and Triton kernels as PyTorch operators, so that autograd and `compile` see them."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from mmdino.ops.first_order import first_order_only
from mmdino.ops.layout import Layout, build_layout, read_shapes

KERNELS = ("numba", "triton")
NO_SECOND_DERIVATIVE = (
    "Deformable attention's {} kernel has no second derivative, which a gradient penalty needs. "
    "Only kernel='reference' can have one."
)
_INPUTS = (
    "Tensor value, Tensor levels, Tensor owners, Tensor positions, Tensor weights, Tensor? anchors"
    ", int[] points"
)
# The Library class and not `custom_op`, which torch 2.1 lacks.
_library = torch.library.Library("mmdino", "DEF")
_library.define(f"attend(str kernel, {_INPUTS}) -> Tensor")
_library.define(
    f"attend_backward(str kernel, Tensor grad, Tensor output, {_INPUTS})"
    " -> (Tensor, Tensor, Tensor)"
)
_library.define(
    "locate(Tensor value, SymInt queries, SymInt[] sides, Tensor? shapes) -> (Tensor, Tensor)"
)


@cache
def _module(kernel: str) -> ModuleType:
    return import_module(f"mmdino.ops.{kernel}_kernel")


def _forward_shape(kernel: str, value: Tensor, levels: Tensor, owners: Tensor, *_: Any) -> Tensor:
    return value.new_empty(owners.shape[0], value.shape[1] * value.shape[2])


def _backward_shapes(kernel: str, *inputs: Any) -> tuple[Tensor, ...]:
    _, _, value, _, _, positions, weights, _, _ = inputs
    return tuple(torch.empty_like(tensor) for tensor in (value, positions, weights))


def _locate(
    value: Tensor, queries: int, sides: list[int], shapes: Tensor | None
) -> tuple[Tensor, Tensor]:
    images, tokens = value.shape[:2]
    pairs = list(zip(sides[::2], sides[1::2], strict=True)) if shapes is None else shapes
    layout = build_layout(
        (read_shapes(pairs, tokens),) * images, (queries,) * images, value.device, ""
    )
    return layout.levels.clone(), layout.owners.clone()  # a graph may reuse their memory


def _locate_shapes(
    value: Tensor, queries: int, sides: list[int], shapes: Tensor | None
) -> tuple[Tensor, ...]:
    images, levels = value.shape[0], len(sides) // 2 if shapes is None else shapes.shape[0]
    sizes = (images, levels, 3), (images * queries,)
    return tuple(value.new_empty(size, dtype=torch.int32) for size in sizes)


for _device in ("CPU", "CUDA"):
    _library.impl("locate", _locate, _device)
    _library.impl("attend", lambda kernel, *args: _module(kernel).forward(*args), _device)
    _library.impl("attend_backward", lambda kernel, *args: _module(kernel).backward(*args), _device)
_library.impl("locate", _locate_shapes, "Meta")
_library.impl("attend", _forward_shape, "Meta")
_library.impl("attend_backward", _backward_shapes, "Meta")


def locate_in_graph(
    value: Tensor, shapes: Tensor | Sequence[Sequence[int]], queries: int, kernel: str
) -> Layout:
    """The layout of (B, S, H, D) values, read and checked only when a compiled graph runs.

    So one graph serves all sizes, even if they come in a tensor, which a compiler cannot read.
    """
    given: Any
    if isinstance(shapes, Tensor):
        given = [], shapes.to(value.device)
    else:
        given = [side for height, width in shapes for side in (height, width)], None
    levels, owners = torch.ops.mmdino.locate.default(value.detach(), queries, *given)
    return Layout((), (), levels, owners, kernel)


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
        points: tuple[int, ...],
    ) -> Tensor:
        inputs = value, levels, owners, positions, weights, anchors
        output = torch.ops.mmdino.attend.default(kernel, *inputs, points)
        ctx.kernel, ctx.points = kernel, points
        ctx.save_for_backward(output, *inputs)
        return output

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, message = ctx.saved_tensors, NO_SECOND_DERIVATIVE.format(ctx.kernel)
        with torch.no_grad():
            grads = torch.ops.mmdino.attend_backward.default(
                ctx.kernel, grad.contiguous(), *saved, ctx.points
            )
        value, positions, weights = (first_order_only(x, (grad, saved[0]), message) for x in grads)
        return None, value, None, None, positions, weights, None, None
