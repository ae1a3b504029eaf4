"""Deformable convolution, plain (DCN) and modulated (DCNv2).

Offsets are (B, deform_groups * kernel cells * 2, height, width), with y before x, in both
libraries. The backward kernel is called directly, so no forward pass is repeated.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmdino.compat.mmcv_ext import vision

OUTSIDE = 2.0**24  # an offset that leaves any map


class Geometry(NamedTuple):
    """In the order of torchvision's arguments, and with the names of mmcv's modulated op."""

    stride_h: int
    stride_w: int
    pad_h: int
    pad_w: int
    dilation_h: int
    dilation_w: int
    group: int
    deformable_group: int

    @classmethod
    def of_plain(cls, options: dict[str, Any]) -> "Geometry":
        names = "dH", "dW", "padH", "padW", "dilationH", "dilationW", "group", "deformable_group"
        return cls(*(options[name] for name in names))

    @classmethod
    def of_modulated(cls, options: dict[str, Any]) -> "Geometry":
        return cls(*(options[name] for name in cls._fields))


def _run(
    kernel: str,
    tensors: tuple[Tensor, ...],
    mask: Tensor | None,
    bias: Tensor | None,
    geometry: Geometry,
) -> Any:
    """`tensors` ends with the features, the weight and the offsets."""
    features, weight, offset = tensors[-3:]
    # mmcv samples zero at a NaN, which a diverging run makes. torchvision would index with it.
    offset = offset.to(vision.working_type(offset)).nan_to_num(OUTSIDE).clamp_(-OUTSIDE, OUTSIDE)
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    given = features.new_zeros(len(features), 1) if mask is None else mask
    return vision.run(kernel, *tensors[:-1], offset, given, bias, *geometry, mask is not None)


def _gradients(
    grad: Tensor,
    features: Tensor,
    weight: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    geometry: Geometry,
) -> tuple[Tensor, ...]:
    """For the features, weight, offsets, mask and bias."""
    grads = _run("_deform_conv2d_backward", (grad, features, weight, offset), mask, None, geometry)
    # At exactly -1, where the padding's samples lie while the offsets are still zero, the
    # interpolation has a corner. mmcv takes the slope outside, 0, and torchvision the one inside.
    shape = len(offset), geometry.deformable_group, *weight.shape[2:], 2, *offset.shape[2:]
    shifts, slopes = offset.reshape(shape), grads[2].view(shape)
    cell_y, cell_x, _, y, x = (torch.arange(size, device=offset.device) for size in shape[2:])
    rows = cell_y[:, None] * geometry.dilation_h + y * geometry.stride_h - geometry.pad_h
    columns = cell_x[:, None] * geometry.dilation_w + x * geometry.stride_w - geometry.pad_w
    for axis, start in enumerate((rows[:, None, :, None], columns[:, None, :])):
        positions = shifts.select(4, axis) + start.to(slopes.dtype)
        slopes.select(4, axis).masked_fill_(positions == -1, 0)
    return tuple(grads)


def deform_conv_forward(
    features: Tensor, weight: Tensor, offset: Tensor, output: Tensor, *_: Tensor, **options: Any
) -> None:
    geometry = Geometry.of_plain(options)
    output.copy_(_run("deform_conv2d", (features, weight, offset), None, None, geometry))


def deform_conv_backward_input(
    features: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_features: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    scratch: Tensor,
    **options: Any,
) -> None:
    grads = _gradients(grad, features, weight, offset, None, Geometry.of_plain(options))
    grad_features.copy_(grads[0])
    grad_offset.copy_(grads[2])
    # mmcv asks for the weight's gradient in a second call, to which it hands the same scratch.
    scratch.resize_(weight.shape).copy_(grads[1])


def deform_conv_backward_parameters(
    features: Tensor,
    offset: Tensor,
    grad: Tensor,
    grad_weight: Tensor,
    scratch: Tensor,
    ones: Tensor,
    scale: float,
    **options: Any,
) -> None:
    if not scratch.numel():  # only the weight needs a gradient, which does not depend on its value
        geometry = Geometry.of_plain(options)
        scratch = _gradients(grad, features, grad_weight, offset, None, geometry)[1]
    grad_weight.add_(scratch, alpha=scale)


def _as_read(maps: Tensor, output: Tensor) -> Tensor:
    """Offsets or masks, as mmcv's modulated kernel reads them. A view, if `maps` is contiguous.

    It does not check their size, and takes each image's first numbers as maps of the output's size.
    DyHead and GLIP pass the maps of a finer level, and their published weights were trained so.
    """
    size = output.shape[2:]
    if maps.shape[2:] == size:
        return maps
    if maps.shape[2:].numel() < size.numel():
        raise ValueError(
            f"A deformable convolution with an output of {tuple(size)} got offsets or a mask of "
            f"only {tuple(maps.shape[2:])}."
        )
    return maps.flatten(1)[:, : maps.shape[1] * size.numel()].unflatten(1, (-1, *size))


def modulated_deform_conv_forward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    scratch: Tensor,
    with_bias: bool,
    **options: Any,
) -> None:
    tensors, mask = (features, weight, _as_read(offset, output)), _as_read(mask, output)
    geometry = Geometry.of_modulated(options)
    output.copy_(_run("deform_conv2d", tensors, mask, bias if with_bias else None, geometry))


def modulated_deform_conv_backward(
    features: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    scratch: Tensor,
    grad_features: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad: Tensor,
    with_bias: bool,
    **options: Any,
) -> None:
    offset, mask = _as_read(offset, grad), _as_read(mask, grad)
    grads = _gradients(grad, features, weight, offset, mask, Geometry.of_modulated(options))
    grad_features.copy_(grads[0])
    grad_weight.copy_(grads[1])
    for target, source in ((grad_offset, grads[2]), (grad_mask, grads[3])):
        dense = target.contiguous()  # itself, unless the model is channels-last
        _as_read(dense, grad).copy_(source)
        target.copy_(dense)
    if with_bias:
        grad_bias.copy_(grads[4])
