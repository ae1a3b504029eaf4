"""Deformable attention on the CPU.

Threads come from `run_tasks` and not from Numba, whose OpenMP layer aborts in a forked child.
Each number is summed by one thread in one order, so results do not depend on the thread count.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor

from mmdino.ops.lanes import add_scaled, dot, load, store, zeros
from mmdino.utils.runtime import run_tasks, widen

Array = Any  # Numba infers the types
# Less work than this, in sampled points, is done before a second thread would wake.
POINTS_A_TASK = 1 << 15
CACHE_LINE = 64
OUTSIDE = -(2.0**52)  # in place of a cell that is off its level; any sum with it is negative
POSITIVE = 2**32 - 1  # a mask that shows LLVM that an index does not count from the end
# The rows of `frames`: a level's side, a step in cells, the row of cell 0, and rows to the next.
SIDE, STEP, FIRST, STRIDE = range(4)

inline = njit(inline="always")


def kernel(function: Callable[..., None]) -> Any:
    # No "fast" flag: it would let LLVM assume that locations are finite and drop the bounds test.
    options = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
    # With its runtime, Numba counts references to arrays in the innermost loop.
    compile_it = partial(njit, function, _nrt=False, **options)
    try:
        return compile_it(cache=True)
    except RuntimeError:  # Numba found no folder that it may write its cache to
        return compile_it()


@kernel
def _fill_frames(frames: Array, levels: Array, firsts: Array, heads: int, anchor: int) -> None:
    """For the x and the y of each point of a query, on an image's (L, 3) levels."""
    for head in range(heads):
        for level in range(len(levels)):
            start, h, w = levels[level, 0], levels[level, 1], levels[level, 2]
            points = firsts[level + 1] - firsts[level]
            for k in range(firsts[level], firsts[level + 1]):
                x = 2 * (head * firsts[-1] + k)
                frames[FIRST, x], frames[STRIDE, x] = head, heads
                frames[FIRST, x + 1], frames[STRIDE, x + 1] = start * heads, w * heads
                for at, side in ((x, w), (x + 1, h)):
                    step = side if anchor == 0 else 1.0 if anchor == 2 else side / (2 * points)
                    frames[SIDE, at], frames[STEP, at] = side, step


@inline
def _anchor(anchors: Array, query: int) -> tuple[float, float, float, float]:
    """cell coordinate = centre * side - 0.5 + size * step * position."""
    x = y = 0.0
    width = height = 1.0
    if anchors.shape[1] > 0:
        x, y = anchors[query, 0], anchors[query, 1]
    if anchors.shape[1] == 4:
        width, height = anchors[query, 2], anchors[query, 3]
    return x, y, width, height


@inline
def _locate(
    rows: Array, fractions: Array, positions: Array, query: int, frames: Array, anchor: Any
) -> None:
    """The cells on both sides of each of a query's coordinates, and how far on it lies.

    A cell's row of the value is the sum of its x's and its y's. This is apart from the sampling,
    and has no branches, so that it runs in SIMD.
    """
    x, y, width, height = anchor
    for at in range(len(fractions)):
        side, is_y = frames[SIDE, at], at & 1
        step = (height if is_y else width) * frames[STEP, at]
        coordinate = (y if is_y else x) * side - 0.5 + step * positions[query, at]
        # NaN fails both comparisons, and so lands outside with everything far away.
        coordinate = coordinate if (coordinate > -1) & (coordinate < side) else -2.0
        below = np.floor(coordinate)
        low = frames[FIRST, at] + below * frames[STRIDE, at]
        high = low + frames[STRIDE, at]
        rows[2 * at] = low if below >= 0 else OUTSIDE
        rows[2 * at + 1] = high if (below >= -1) & (below + 1 < side) else OUTSIDE
        fractions[at] = coordinate - below


@inline
def _corners(rows: Array, at: int) -> tuple[int, int, int, int]:
    """The rows around a point, in reading order. One that is off its level is negative."""
    left, right, top, bottom = rows[4 * at], rows[4 * at + 1], rows[4 * at + 2], rows[4 * at + 3]
    return top + left, top + right, bottom + left, bottom + right


@kernel
def _forward(
    value: Array,
    levels: Array,
    owners: Array,
    positions: Array,
    shares: Array,
    anchors: Array,
    firsts: Array,
    output: Array,
    frames: Array,
    rows: Array,
    fractions: Array,
    width: tuple[int, ...],
    queries: tuple[int, int],
) -> None:
    heads, samples, image, one = value.shape[1], firsts[-1], -1, np.float32(1)
    for query in range(*queries):
        if owners[query] != image:
            image = owners[query]
            _fill_frames(frames, levels[image], firsts, heads, anchors.shape[1])
        _locate(rows, fractions, positions, query, frames, _anchor(anchors, query))
        for head in range(heads):
            upper = lower = zeros(value, width)  # two sums, so that neither waits for the other
            for point in range(head * samples, (head + 1) * samples):
                at = point & POSITIVE
                a, b, c, d = _corners(rows, at)
                right, bottom = fractions[2 * at], fractions[2 * at + 1]
                above, below = shares[query, at] * (one - bottom), shares[query, at] * bottom
                upper = add_scaled(upper, above * (one - right), load(value, a, width))
                upper = add_scaled(upper, above * right, load(value, b, width))
                lower = add_scaled(lower, below * (one - right), load(value, c, width))
                lower = add_scaled(lower, below * right, load(value, d, width))
            store(output, query * heads + head, add_scaled(upper, 1, lower))


@inline
def _visit(
    value: Array, grad_value: Array, cell: int, share: float, grad: Any, width: tuple[int, ...]
) -> float:
    """Give a cell its share of the gradient, and return the gradient of that share."""
    store(grad_value, cell, add_scaled(load(grad_value, cell, width), share, grad))
    return dot(grad, load(value, cell, width))


@kernel
def _backward(
    value: Array,
    levels: Array,
    owners: Array,
    positions: Array,
    shares: Array,
    anchors: Array,
    firsts: Array,
    grad_output: Array,
    grad_value: Array,
    grad_positions: Array,
    grad_weights: Array,
    frames: Array,
    rows: Array,
    fractions: Array,
    width: tuple[int, ...],
    queries: tuple[int, int],
    own_heads: tuple[int, int],
) -> None:
    """The queries are of one image."""
    heads, samples, image, one = value.shape[1], firsts[-1], owners[queries[0]], np.float32(1)
    _fill_frames(frames, levels[image], firsts, heads, anchors.shape[1])
    for query in range(*queries):
        anchor = _anchor(anchors, query)
        _locate(rows, fractions, positions, query, frames, anchor)
        for head in range(*own_heads):
            grad, mean_gain = load(grad_output, query * heads + head, width), 0.0
            for point in range(head * samples, (head + 1) * samples):
                at = point & POSITIVE
                corners, share, x, y = _corners(rows, at), shares[query, at], 2 * at, 2 * at + 1
                right, bottom = fractions[x], fractions[y]
                left, top = one - right, one - bottom
                a = _visit(value, grad_value, corners[0], share * top * left, grad, width)
                b = _visit(value, grad_value, corners[1], share * top * right, grad, width)
                c = _visit(value, grad_value, corners[2], share * bottom * left, grad, width)
                d = _visit(value, grad_value, corners[3], share * bottom * right, grad, width)
                along_top, along_bottom = left * a + right * b, left * c + right * d
                slope_x, slope_y = top * (b - a) + bottom * (d - c), along_bottom - along_top
                grad_positions[query, x] = anchor[2] * frames[STEP, x] * share * slope_x
                grad_positions[query, y] = anchor[3] * frames[STEP, y] * share * slope_y
                grad_weights[query, at] = gain = top * along_top + bottom * along_bottom
                mean_gain += share * gain
            if anchors.shape[1] > 0:  # through the softmax
                for k in range(head * samples, (head + 1) * samples):
                    grad_weights[query, k] = shares[query, k] * (grad_weights[query, k] - mean_gain)


def _array(tensor: Tensor) -> Array:
    """bfloat16 stays as it is, since the kernels read it."""
    is_bfloat16 = tensor.dtype == torch.bfloat16
    return (tensor.detach().view(torch.int16) if is_bfloat16 else widen(tensor)).numpy(force=True)


def _tensor(array: Array, dtype: torch.dtype) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(dtype) if array.dtype == np.int16 else tensor.to(dtype)


def _aligned(make: Callable[..., Array], count: int, dtype: Any) -> Array:
    """A store across two cache lines is slow. Unlike torch, NumPy asks for huge pages."""
    array = make(count + CACHE_LINE, dtype)
    return array[-array.ctypes.data % CACHE_LINE // array.itemsize :][:count]


@lru_cache(maxsize=16)
def _firsts(points: tuple[int, ...]) -> Array:
    """Where each level's points begin among a head's, and where the last level's end."""
    return np.array([0, *accumulate(points)], np.int64)


def _arrays(
    value: Tensor,
    levels: Tensor,
    owners: Tensor,
    positions: Tensor,
    weights: Tensor,
    anchors: Tensor | None,
    points: Sequence[int] = (),
) -> list[Array]:
    exact = torch.promote_types(value.dtype, torch.float32)
    shares = weights if anchors is None else weights.flatten(2).softmax(2, exact)
    parts = positions, shares, positions[:, :0] if anchors is None else anchors
    rows = (part.to(exact).numpy(force=True).reshape(owners.shape[0], -1) for part in parts)
    firsts = _firsts(tuple(points) or (weights.shape[3],) * levels.shape[1])
    return [_array(value), levels.numpy(), owners.numpy(), *rows, firsts]


def _scratch(positions: Array) -> tuple[Array, Array, Array]:
    """A task's own frames, rows and fractions."""
    count = positions.shape[1]
    return np.empty((4, count)), np.empty(2 * count, np.int64), np.empty(count, positions.dtype)


def _spans(count: int, parts: int) -> list[tuple[int, int]]:
    parts = max(1, min(parts, count))
    return list(pairwise(count * part // parts for part in range(parts + 1)))


def forward(
    value: Tensor,
    levels: Tensor,
    owners: Tensor,
    positions: Tensor,
    weights: Tensor,
    anchors: Tensor | None,
    points: Sequence[int] = (),
) -> Tensor:
    arrays = _arrays(value, levels, owners, positions, weights, anchors, points)
    output = _aligned(np.empty, len(arrays[2]) * arrays[0][0].size, arrays[0].dtype)
    width, threads = (0,) * value.shape[2], torch.get_num_threads()
    spans = _spans(len(arrays[2]), min(weights.numel() // POINTS_A_TASK, 8 * threads))

    def work(span: tuple[int, int]) -> None:
        _forward(*arrays, output, *_scratch(arrays[3]), width, span)

    run_tasks(work, spans, threads)
    return _tensor(output.reshape(len(arrays[2]), -1), value.dtype)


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
    arrays = _arrays(value, levels, owners, positions, weights, anchors, points)
    grad, exact = _array(grad_output), arrays[3].dtype
    grads = _aligned(np.zeros, value.numel(), exact), *map(np.empty_like, arrays[3:5])
    width = (0,) * value.shape[2]
    threads = torch.get_num_threads() if weights.numel() >= POINTS_A_TASK else 1
    # A task owns some heads of one image, so no two tasks add to the same cell.
    images = list(pairwise(np.searchsorted(arrays[2], np.arange(len(levels) + 1)).tolist()))
    heads = _spans(value.shape[1], threads // math.gcd(threads, len(images)))
    # Threads slow each other on neighbouring heads, so they take different images if they can.
    tasks = [(queries, own) for own in heads for queries in images if queries[0] < queries[1]]

    def work(task: tuple[Any, ...]) -> None:
        _backward(*arrays, grad, *grads, *_scratch(arrays[3]), width, *task)

    run_tasks(work, tasks, threads)
    grad_value, grad_positions, grad_weights = (
        _tensor(array, like.dtype).view_as(like)
        for array, like in zip(grads, (value, positions, weights), strict=True)
    )
    return grad_value, grad_positions, grad_weights
