"""Where each image's levels and queries lie in packed tensors."""

from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from mmdino.runtime import upload

Shapes = tuple[tuple[int, int], ...]  # (height, width) of each level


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


@lru_cache(maxsize=16)
def build_layout(
    shapes: tuple[Shapes, ...], query_counts: tuple[int, ...], device: torch.device, kernel: str
) -> Layout:
    sizes = [size for image in shapes for size in image]
    starts = accumulate((height * width for height, width in sizes), initial=0)
    table = [(start, *size) for start, size in zip(starts, sizes, strict=False)]
    # A layout first built for inference may be found again by a training step.
    with torch.inference_mode(False):
        levels = upload(table, torch.int32, device).view(len(shapes), -1, 3)
        counts = upload(query_counts, torch.int32, device)
        owners = torch.repeat_interleave(counts, output_size=sum(query_counts))
    return Layout(shapes, query_counts, levels, owners, kernel)
