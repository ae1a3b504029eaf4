"""The public functions: they check their arguments, which the kernels then trust."""

from collections.abc import Sequence

from torch import Tensor

from mmdino.ops import native, reference
from mmdino.ops.dispatch import attend
from mmdino.ops.layout import Layout, WholeLayout, build_layout, read_shapes
from mmdino.ops.selection import select_kernel
from mmdino.utils.runtime import is_compiling

KERNELS = (*native.KERNELS, "mmcv", "reference")
MAX_HEAD_WIDTH = 1000  # of the Numba kernel, whose tuples end there; the reference has no limit


def multi_scale_deformable_attention(
    value: Tensor,
    spatial_shapes: Tensor | Sequence[Sequence[int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    *,
    points: Sequence[int] = (),
    kernel: str | None = None,
) -> Tensor:
    """Sample each level bilinearly at each query's locations, and sum with the weights.

    Args:
        value: (B, S, H, D); the levels end to end, each row by row.
        spatial_shapes: (L, 2) heights and widths. A tensor on a GPU costs a wait to read.
        sampling_locations: (B, Q, H, L, P, 2) as (x, y), where 0 and 1 are a level's outer edges.
            A location that is outside the level, or not finite, samples zero.
        attention_weights: (B, Q, H, L, P).
        points: A count of points for each level. The axes L and P are then one axis, which has the
            points level by level.
        kernel: Overrides the choice of `select_kernel`.

    Returns:
        (B, Q, H * D), of the type of `value`.
    """
    if value.dim() != 4:
        raise ValueError(f"value must be (images, tokens, heads, width), not {tuple(value.shape)}.")
    if kernel not in (None, *KERNELS):
        raise ValueError(f"kernel must be one of {KERNELS}, not {kernel!r}.")
    images, tokens, heads, width = value.shape
    if kernel is None:
        kernel = (
            select_kernel(value.device, value.dtype) if width <= MAX_HEAD_WIDTH else "reference"
        )
    reads_later = is_compiling() and kernel in native.KERNELS
    shapes = () if reads_later else read_shapes(spatial_shapes, tokens)
    _check(value, len(spatial_shapes), sampling_locations, attention_weights, points)
    queries = sampling_locations.shape[1]
    if value.numel() == 0 or attention_weights.numel() == 0:
        inputs = value, sampling_locations, attention_weights
        nothing = sum(tensor[:0].sum() for tensor in inputs)  # keeps the inputs in the graph
        return (value.new_zeros(images, queries, heads * width) + nothing).to(value.dtype)
    if reads_later:
        layout = native.locate_in_graph(value, spatial_shapes, queries, kernel)
    else:
        layout = build_layout((shapes,) * images, (queries,) * images, value.device, kernel)
    locations, weights = sampling_locations.flatten(0, 1), attention_weights.flatten(0, 1)
    mixed = attend(value.flatten(0, 1), layout, locations, weights, None, tuple(points))
    return mixed.unflatten(0, (images, -1))


def packed_deformable_attention(
    value: Tensor,
    layout: Layout | WholeLayout,
    offsets: Tensor,
    logits: Tensor,
    anchors: Tensor,
    points: Sequence[int] = (),
) -> Tensor:
    """The op as our layers call it: with no padding, and with anchors and softmax inside.

    Args:
        value: (N, H, D).
        layout: Where each image's levels and queries are.
        offsets: (R, H, L, P, 2). From a point, in cells; from a box, in 1 / 2P of its size.
        logits: (R, H, L, P); the softmax is over levels and points together.
        anchors: (R, 2) points or (R, 4) boxes.
        points: A count for each level, which is then that level's P. The axes L and P are one.

    Returns:
        (R, H * D).
    """
    if isinstance(layout, WholeLayout):
        return reference.attend_whole(value, layout, offsets, logits, anchors, tuple(points))
    rows, levels = layout.owners.shape[0], layout.levels.shape[1]
    expected = (rows, value.shape[1], *_sample_axes(levels, points, logits.shape[-1]))
    if (
        logits.shape != expected
        or offsets.shape != (*expected, 2)
        or anchors.shape not in ((rows, 2), (rows, 4))
    ):
        raise ValueError(
            f"For {rows} queries and {levels} levels, logits must be {expected}, offsets the same "
            f"and 2, and anchors ({rows}, 2 or 4). They are {tuple(logits.shape)}, "
            f"{tuple(offsets.shape)} and {tuple(anchors.shape)}."
        )
    return attend(value, layout, offsets, logits, anchors, tuple(points))


def _sample_axes(levels: int, points: Sequence[int], last: int) -> tuple[int, ...]:
    if not points:
        return levels, last
    if len(points) != levels or not all(isinstance(count, int) and count > 0 for count in points):
        raise ValueError(f"points must be {levels} positive integers, one a level, not {points}.")
    return (sum(points),)


def _check(
    value: Tensor, levels: int, locations: Tensor, weights: Tensor, points: Sequence[int]
) -> None:
    images, _, heads, _ = value.shape
    found = tuple(locations.shape)
    samples = _sample_axes(levels, points, found[-2] if len(found) > 1 else 0)
    if found[:1] + found[2:] != (images, heads, *samples, 2):
        axes = sum(points) if points else f"{levels}, points"
        raise ValueError(
            f"sampling_locations must be ({images}, queries, {heads}, {axes}, 2), not {found}."
        )
    if weights.shape != found[:-1]:
        raise ValueError(f"attention_weights must be {found[:-1]}, not {tuple(weights.shape)}.")
    for name, tensor in (
        ("value", value),
        ("sampling_locations", locations),
        ("attention_weights", weights),
    ):
        if not tensor.is_floating_point():
            raise TypeError(f"{name} must be floating point, not {tensor.dtype}.")
        if tensor.device != value.device:
            raise ValueError(f"{name} is on {tensor.device}, but value is on {value.device}.")
