"""Deformable attention on the CPU.

Threads come from a Python pool and not from Numba, whose OpenMP layer aborts in a forked child.
Each number is summed by one thread in one order, so results do not depend on the thread count.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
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

inline = njit(inline="always")


def kernel(function: Callable[..., None]) -> Any:
    # No "fast" flag: it would let LLVM assume that locations are finite and drop the bounds test.
    compile_it = partial(njit, function, nogil=True, fastmath={"contract"}, error_model="numpy")
    try:
        return compile_it(cache=True)
    except RuntimeError:  # Numba found no folder that it may write its cache to
        return compile_it()


@inline
def _fill_shares(shares: Array, weights: Array, row: int, softmax: bool) -> None:
    if not softmax:
        for k in range(len(shares)):
            shares[k] = weights[row, k]
        return
    largest, total = weights[row, 0], 0.0
    for k in range(len(shares)):
        largest = max(largest, weights[row, k])
    for k in range(len(shares)):
        shares[k] = math.exp(weights[row, k] - largest)
        total += shares[k]
    for k in range(len(shares)):
        shares[k] *= 1 / total


@inline
def _level(levels: Array, image: int, level: int) -> tuple[Any, Any, Any]:
    start, h, w = levels[image, level, 0], levels[image, level, 1], levels[image, level, 2]
    return np.int64(start), np.int64(h), np.int64(w)


@inline
def _frame(anchors: Array, query: int, axis: int, size: int, points: int) -> tuple[float, float]:
    """Along one axis of a level, cell coordinate = origin + step * position."""
    if anchors.shape[1] == 0:
        return -0.5, float(size)
    step = 1.0 if anchors.shape[1] == 2 else anchors[query, 2 + axis] * size / (2 * points)
    return anchors[query, axis] * size - 0.5, step


@inline
def _neighbours(coordinate: float, size: int) -> tuple[int, int, float, float, float, float]:
    """The cells on each side, their shares and those shares' slopes; 0 for a cell outside."""
    below = math.floor(coordinate)
    fraction = coordinate - below
    has_low, has_high = 1.0 * (below >= 0), 1.0 * (below + 1 < size)
    low, high = max(below, 0), min(below + 1, size - 1)
    return low, high, (1 - fraction) * has_low, fraction * has_high, -has_low, has_high


@kernel
def _forward(
    value: Array,
    levels: Array,
    owners: Array,
    positions: Array,
    weights: Array,
    anchors: Array,
    firsts: Array,
    output: Array,
    width: tuple[int, ...],
    queries: tuple[int, int],
) -> None:
    heads = value.shape[1]
    shares = np.empty(weights.shape[1], value.dtype)
    for query in range(*queries):
        image = owners[query]
        for head in range(heads):
            row = query * heads + head
            _fill_shares(shares, weights, row, anchors.shape[1] > 0)
            total = zeros(value, width)
            for level in range(levels.shape[1]):
                start, h, w = _level(levels, image, level)
                points = firsts[level + 1] - firsts[level]
                origin_x, step_x = _frame(anchors, query, 0, w, points)
                origin_y, step_y = _frame(anchors, query, 1, h, points)
                for k in range(firsts[level], firsts[level + 1]):
                    x = origin_x + step_x * positions[row, k, 0]
                    y = origin_y + step_y * positions[row, k, 1]
                    if not (-1 < x < w and -1 < y < h):
                        continue
                    x0, x1, left, right, _, _ = _neighbours(x, w)
                    y0, y1, top, bottom, _, _ = _neighbours(y, h)
                    upper, lower = (start + y0 * w) * heads + head, (start + y1 * w) * heads + head
                    top, bottom = top * shares[k], bottom * shares[k]
                    total = add_scaled(total, top * left, load(value, upper + x0 * heads, width))
                    total = add_scaled(total, top * right, load(value, upper + x1 * heads, width))
                    total = add_scaled(total, bottom * left, load(value, lower + x0 * heads, width))
                    total = add_scaled(
                        total, bottom * right, load(value, lower + x1 * heads, width)
                    )
            store(output, row, total)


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
    weights: Array,
    anchors: Array,
    firsts: Array,
    grad_output: Array,
    grad_value: Array,
    grad_positions: Array,
    grad_weights: Array,
    width: tuple[int, ...],
    queries: tuple[int, int],
    own_heads: tuple[int, int],
) -> None:
    heads = value.shape[1]
    shares = np.empty(weights.shape[1], value.dtype)
    for query in range(*queries):
        image = owners[query]
        for head in range(*own_heads):
            row = query * heads + head
            _fill_shares(shares, weights, row, anchors.shape[1] > 0)
            grad, mean_gain = load(grad_output, row, width), 0.0
            for level in range(levels.shape[1]):
                start, h, w = _level(levels, image, level)
                points = firsts[level + 1] - firsts[level]
                origin_x, step_x = _frame(anchors, query, 0, w, points)
                origin_y, step_y = _frame(anchors, query, 1, h, points)
                for k in range(firsts[level], firsts[level + 1]):
                    x = origin_x + step_x * positions[row, k, 0]
                    y = origin_y + step_y * positions[row, k, 1]
                    if not (-1 < x < w and -1 < y < h):
                        grad_positions[row, k, 0] = grad_positions[row, k, 1] = 0
                        grad_weights[row, k] = 0
                        continue
                    x0, x1, left, right, d_left, d_right = _neighbours(x, w)
                    y0, y1, top, bottom, d_top, d_bottom = _neighbours(y, h)
                    upper, lower = (start + y0 * w) * heads + head, (start + y1 * w) * heads + head
                    share = shares[k]
                    above, below = share * top, share * bottom
                    a = _visit(value, grad_value, upper + x0 * heads, above * left, grad, width)
                    b = _visit(value, grad_value, upper + x1 * heads, above * right, grad, width)
                    c = _visit(value, grad_value, lower + x0 * heads, below * left, grad, width)
                    d = _visit(value, grad_value, lower + x1 * heads, below * right, grad, width)
                    along_top, along_bottom = left * a + right * b, left * c + right * d
                    slope_x = d_left * (top * a + bottom * c) + d_right * (top * b + bottom * d)
                    slope_y = d_top * along_top + d_bottom * along_bottom
                    grad_positions[row, k, 0] = share * step_x * slope_x
                    grad_positions[row, k, 1] = share * step_y * slope_y
                    grad_weights[row, k] = gain = top * along_top + bottom * along_bottom
                    mean_gain += share * gain
            if anchors.shape[1] > 0:
                for k in range(len(shares)):
                    grad_weights[row, k] = shares[k] * (grad_weights[row, k] - mean_gain)


def _arrays(
    value: Tensor,
    levels: Tensor,
    owners: Tensor,
    positions: Tensor,
    weights: Tensor,
    anchors: Tensor | None,
    points: Sequence[int] = (),
) -> list[Array]:
    value = widen(value)
    rows = len(owners) * value.shape[1]
    tensors = (
        value,
        levels,
        owners,
        positions.to(value.dtype).view(rows, -1, 2),
        weights.to(value.dtype).view(rows, -1),
        value.new_empty(0, 0) if anchors is None else anchors.to(value.dtype),
    )
    # Where each level's points begin among a head's, and where the last level's end.
    firsts = np.array([0, *accumulate(points or [weights.shape[3]] * levels.shape[1])], np.int64)
    return [*(tensor.detach().numpy() for tensor in tensors), firsts]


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
    # NumPy asks for huge pages, which makes the first write to a large array much cheaper.
    output = np.empty((len(owners), value[0].numel()), arrays[0].dtype)
    width, threads = (0,) * value.shape[2], torch.get_num_threads()
    spans = _spans(len(owners), min(weights.numel() // POINTS_A_TASK, 8 * threads))
    run_tasks(lambda span: _forward(*arrays, output, width, span), spans, threads)
    return torch.from_numpy(output).to(value.dtype)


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
    grad = widen(grad_output).detach().numpy()
    grads = np.zeros(value.shape, grad.dtype), np.empty_like(arrays[3]), np.empty_like(arrays[4])
    width = (0,) * value.shape[2]
    threads = torch.get_num_threads() if weights.numel() >= POINTS_A_TASK else 1
    # A task owns some heads of one image, so no two tasks add to the same cell.
    images = pairwise(np.searchsorted(arrays[2], np.arange(len(levels) + 1)).tolist())
    tasks = [(queries, heads) for queries in images for heads in _spans(value.shape[1], threads)]
    run_tasks(lambda task: _backward(*arrays, grad, *grads, width, *task), tasks, threads)
    grad_value, grad_positions, grad_weights = (
        torch.from_numpy(array).view_as(like).to(like.dtype)
        for array, like in zip(grads, (value, positions, weights), strict=True)
    )
    return grad_value, grad_positions, grad_weights
