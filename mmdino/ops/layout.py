"""Where each image's levels and queries lie in packed tensors."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmdino.compat.fake_tensors import are_tensors_fake
from mmdino.utils.runtime import are_uploads_held, is_compiling, upload

Shapes = tuple[tuple[int, int], ...]  # (height, width) of each level
# The points of each level, if they lie level by level on one axis. Empty if levels have an axis.
Points = tuple[int, ...]


class Layout(NamedTuple):
    """Images lie end to end with no padding, each level by level and row by row."""

    shapes: tuple[Shapes, ...]  # of each image
    query_counts: tuple[int, ...]
    levels: Tensor  # (B, L, 3) int32: first token, height, width
    owners: Tensor  # (R,) int32: the image of each query
    kernel: str


class WholeLayout(NamedTuple):
    """Images of one size with as many queries each. Its numbers may be a tracer's symbols."""

    images: int
    shapes: Shapes


def read_shapes(spatial_shapes: Tensor | Sequence[Sequence[int]], tokens: int) -> Shapes:
    """The kernels trust that the levels hold exactly the value's `tokens`."""
    rows = spatial_shapes.tolist() if isinstance(spatial_shapes, Tensor) else spatial_shapes
    try:
        valid = all(h == int(h) > 0 and w == int(w) > 0 for h, w in rows)
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise ValueError(f"spatial_shapes must be pairs of positive integers, not {rows}.")
    shapes = tuple((int(h), int(w)) for h, w in rows)
    cells = sum(h * w for h, w in shapes)
    if tokens != cells:
        raise ValueError(f"value has {tokens} tokens, but spatial_shapes {shapes} hold {cells}.")
    return shapes


def build_layout(
    shapes: tuple[Shapes, ...], query_counts: tuple[int, ...], device: torch.device, kernel: str
) -> Layout:
    """A tracer's tensors hold no numbers, and a CUDA graph outlives the cache's entries."""
    build = _build if is_compiling() or are_tensors_fake() or are_uploads_held() else _cached
    return build(shapes, query_counts, device, kernel)


def _build(
    shapes: tuple[Shapes, ...], query_counts: tuple[int, ...], device: torch.device, kernel: str
) -> Layout:
    table, start = [], 0
    for image in shapes:
        for height, width in image:
            table.append((start, height, width))
            start += height * width
    levels = upload(table, torch.int32, device).view(len(shapes), -1, 3)
    counts = upload(query_counts, torch.int32, device)
    owners = torch.repeat_interleave(counts, output_size=sum(query_counts))
    return Layout(shapes, query_counts, levels, owners, kernel)


@lru_cache(maxsize=16)
def _cached(*arguments: Any) -> Layout:
    # A layout first built for inference may be found again by a training step.
    with torch.inference_mode(False):
        return _build(*arguments)
