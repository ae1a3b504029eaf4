"""Deformable attention on CUDA. Coordinates and sums are float32 whatever the input type.

A program takes one head of a run of neighbouring queries, which tend to read the same cells.
Values with one number a query are columns, so that they share the layout of the channel tiles.
"""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate

import torch
import triton
import triton.language as tl
from torch import Tensor

from mmdino.utils.runtime import upload


@triton.jit
def _softmax_terms(weights: tl.tensor, COUNT: tl.constexpr) -> tl.tensor:
    largest = tl.load(weights).to(tl.float32)
    for k in tl.static_range(1, COUNT):
        largest = tl.maximum(largest, tl.load(weights + k).to(tl.float32))
    total = tl.zeros_like(largest)
    for k in tl.static_range(COUNT):
        total += tl.exp(tl.load(weights + k).to(tl.float32) - largest)
    return largest, 1 / total


@triton.jit
def _frame(
    anchor: tl.tensor, size: tl.tensor, ANCHOR: tl.constexpr, points: tl.tensor
) -> tl.tensor:
    """Along one axis of a level, cell coordinate = origin + step * position."""
    step = size.to(tl.float32)
    origin = tl.zeros_like(step) - 0.5
    if ANCHOR > 0:
        origin += tl.load(anchor) * step
    if ANCHOR == 2:
        step = tl.zeros_like(step) + 1
    if ANCHOR == 4:
        step *= tl.load(anchor + 2) / (2 * points)
    return origin, step


@triton.jit
def _neighbours(coordinate: tl.tensor, size: tl.tensor) -> tl.tensor:
    """The cell below, the share of the cell above, and whether each of the two exists."""
    # NaN fails both comparisons, and so lands outside with everything far away.
    coordinate = tl.where((coordinate > -1) & (coordinate < size), coordinate, -2.0)
    below = tl.floor(coordinate)
    low = below.to(tl.int32)
    return low, coordinate - below, low >= 0, (low >= -1) & (low + 1 < size)


@triton.jit(do_not_specialize=["queries"])
def attend(
    value: tl.tensor,
    levels: tl.tensor,
    owners: tl.tensor,
    positions: tl.tensor,
    weights: tl.tensor,
    anchors: tl.tensor,
    firsts: tl.tensor,
    output: tl.tensor,
    grad_output: tl.tensor,
    grad_value: tl.tensor,
    grad_positions: tl.tensor,
    grad_weights: tl.tensor,
    queries: tl.tensor,
    HEADS: tl.constexpr,
    WIDTH: tl.constexpr,
    LEVELS: tl.constexpr,
    POINTS: tl.constexpr,
    SAMPLES: tl.constexpr,
    ANCHOR: tl.constexpr,
    BACKWARD: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    # POINTS is the most points of a level, and SAMPLES the points of all levels.
    head = tl.program_id(0) % HEADS
    query = (tl.program_id(0) // HEADS * ROWS + tl.arange(0, ROWS))[:, None]
    channel = tl.arange(0, LANES)[None, :]
    real = query < queries
    live = real & (channel < WIDTH)
    query = tl.minimum(query, queries - 1)
    row = query.to(tl.int64) * HEADS + head
    first_point = row * SAMPLES
    levels += tl.load(owners + query) * (LEVELS * 3)
    if ANCHOR > 0:
        largest, scale = _softmax_terms(weights + first_point, SAMPLES)
    if BACKWARD:
        grad = tl.load(grad_output + row * WIDTH + channel, live, 0).to(tl.float32)
        result = tl.load(output + row * WIDTH + channel, live, 0).to(tl.float32)
        mean_gain = tl.sum(grad * result, 1, keep_dims=True)
    total = tl.zeros((ROWS, LANES), tl.float32)

    for level in range(LEVELS):
        start = tl.load(levels + level * 3)
        h = tl.load(levels + level * 3 + 1)
        w = tl.load(levels + level * 3 + 2)
        if SAMPLES == LEVELS * POINTS:
            first, points = level * POINTS, POINTS
        else:
            first = tl.load(firsts + level)
            points = tl.load(firsts + level + 1) - first
        origin_x, step_x = _frame(anchors + query * ANCHOR, w, ANCHOR, points)
        origin_y, step_y = _frame(anchors + query * ANCHOR + 1, h, ANCHOR, points)
        for point in tl.static_range(POINTS):
            if SAMPLES == LEVELS * POINTS:
                k, stored, sampled = first_point + first + point, real, live
            else:  # a point that this level lacks reads the last one's numbers, and is masked
                k = first_point + first + tl.minimum(point, points - 1)
                exists = tl.zeros_like(query) + points > point
                stored, sampled = real & exists, live & exists
            share = tl.load(weights + k).to(tl.float32)
            if ANCHOR > 0:
                share = tl.exp(share - largest) * scale
            x = origin_x + step_x * tl.load(positions + 2 * k).to(tl.float32)
            y = origin_y + step_y * tl.load(positions + 2 * k + 1).to(tl.float32)
            x0, right, has_left, has_right = _neighbours(x, w)
            y0, bottom, has_top, has_bottom = _neighbours(y, h)
            left, top = 1 - right, 1 - bottom
            upper = ((start + y0 * w + x0).to(tl.int64) * HEADS + head) * WIDTH + channel
            lower = upper + w * (HEADS * WIDTH)
            has_a, has_b = sampled & has_top & has_left, sampled & has_top & has_right
            has_c, has_d = sampled & has_bottom & has_left, sampled & has_bottom & has_right
            a = tl.load(value + upper, has_a, 0).to(tl.float32)
            b = tl.load(value + upper + HEADS * WIDTH, has_b, 0).to(tl.float32)
            c = tl.load(value + lower, has_c, 0).to(tl.float32)
            d = tl.load(value + lower + HEADS * WIDTH, has_d, 0).to(tl.float32)
            above, below = share * top, share * bottom
            if BACKWARD:
                into = grad_value + upper
                tl.atomic_add(into, above * left * grad, has_a, sem="relaxed")
                tl.atomic_add(into + HEADS * WIDTH, above * right * grad, has_b, sem="relaxed")
                into = grad_value + lower
                tl.atomic_add(into, below * left * grad, has_c, sem="relaxed")
                tl.atomic_add(into + HEADS * WIDTH, below * right * grad, has_d, sem="relaxed")
                along_top, along_bottom = left * a + right * b, left * c + right * d
                gain = tl.sum(grad * (top * along_top + bottom * along_bottom), 1, keep_dims=True)
                slope_x = tl.sum(grad * (top * (b - a) + bottom * (d - c)), 1, keep_dims=True)
                slope_y = tl.sum(grad * (along_bottom - along_top), 1, keep_dims=True)
                if ANCHOR > 0:
                    gain = share * (gain - mean_gain)
                tl.store(grad_weights + k, gain, stored)
                tl.store(grad_positions + 2 * k, share * step_x * slope_x, stored)
                tl.store(grad_positions + 2 * k + 1, share * step_y * slope_y, stored)
            else:
                total += above * left * a
                total += above * right * b
                total += below * left * c
                total += below * right * d
    if not BACKWARD:
        tl.store(output + row * WIDTH + channel, total, live)


def _lanes(width: int) -> int:
    """The next power of 2. Triton's helper, like its `cdiv`, costs microseconds a launch."""
    return 1 << (width - 1).bit_length()


def tile(width: int, backward: bool) -> tuple[int, int]:
    """Queries and warps a program: the fastest of ten choices on an H200, for 32 channels."""
    numbers, warps = (128, 1) if backward else (256, 2)
    return max(1, numbers // _lanes(width)), warps


@cache  # with no limit, since a CUDA graph may read an entry for as long as it lives
def _firsts(points: tuple[int, ...], device: torch.device) -> Tensor:
    """Where each level's points begin among a head's, and where the last level's end."""
    return upload([0, *accumulate(points)], torch.int32, device)


def _launch(
    value: Tensor,
    levels: Tensor,
    owners: Tensor,
    positions: Tensor,
    weights: Tensor,
    anchors: Tensor | None,
    points: Sequence[int],
    output: Tensor,
    *grads: Tensor,
) -> None:
    (queries, heads), level_count, width = weights.shape[:2], levels.shape[1], value.shape[2]
    rows, warps = tile(width, bool(grads))
    with torch.cuda.device_of(value):
        attend[((queries + rows - 1) // rows * heads,)](
            value,
            levels,
            owners,
            positions,
            weights,
            value if anchors is None else anchors,  # pointers that go unused still need a type
            _firsts(tuple(points), value.device) if points else levels,
            output,
            *(grads or (output,) * 4),
            queries,
            HEADS=heads,
            WIDTH=width,
            LEVELS=level_count,
            POINTS=max(points) if points else weights.shape[3],
            SAMPLES=sum(points) if points else level_count * weights.shape[3],
            ANCHOR=0 if anchors is None else anchors.shape[1],
            BACKWARD=bool(grads),
            ROWS=rows,
            LANES=_lanes(width),
            num_warps=warps,
        )


def forward(
    value: Tensor,
    levels: Tensor,
    owners: Tensor,
    positions: Tensor,
    weights: Tensor,
    anchors: Tensor | None,
    points: Sequence[int] = (),
) -> Tensor:
    output = value.new_empty(owners.shape[0], value.shape[1] * value.shape[2])
    _launch(value, levels, owners, positions, weights, anchors, points, output)
    return output


def backward(
    grad_output: Tensor,
    output: Tensor,
    value: Tensor,
    levels: Tensor,
    owners: Tensor,
    positions: Tensor,
    weights: Tensor,
    anchors: Tensor | None,
    points: Sequence[int] = (),
) -> tuple[Tensor, Tensor, Tensor]:
    grad_value = torch.zeros_like(value, dtype=torch.float32)
    grad_positions, grad_weights = torch.empty_like(positions), torch.empty_like(weights)
    grads = grad_output, grad_value, grad_positions, grad_weights
    _launch(value, levels, owners, positions, weights, anchors, points, output, *grads)
    return grad_value.to(value.dtype), grad_positions, grad_weights
