"""Feature maps as one run of tokens, with the padding left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mmdino.ops import Layout, select_kernel
from mmdino.ops.layout import Shapes, build_layout
from mmdino.records import Size
from mmdino.runtime import upload


def unpadded_cells(cells: int, padded_pixels: int, pixels: int) -> int:
    """How many cells of an axis show the image, when its mask is resized by nearest neighbour."""
    # float32, because torch's resize rounds so and trained models saw its masks.
    sources = np.arange(cells, dtype=np.float32) * (np.float32(padded_pixels) / np.float32(cells))
    return int(np.count_nonzero(sources < pixels))


@dataclass(frozen=True)
class Pyramid:
    """Padded cells affect no result, so no layer spends time on them."""

    tokens: Tensor  # (N, E): image by image, level by level, row by row
    shapes: tuple[Shapes, ...]  # of each image, unpadded
    padded_shapes: Shapes
    cells: Tensor  # (N, 2): each token's (x, y)
    extents: Tensor  # (N, 2): the (width, height) of its level
    levels: Tensor  # (N,)
    slots: Tensor | None  # (N,): its place in the padded batch; None if nothing is padded

    @classmethod
    def flatten(cls, maps: Sequence[Tensor], padded_size: Size, sizes: Sequence[Size]) -> "Pyramid":
        padded = tuple((int(level.shape[2]), int(level.shape[3])) for level in maps)
        shapes = tuple(
            tuple(
                (
                    unpadded_cells(h, padded_size[0], height),
                    unpadded_cells(w, padded_size[1], width),
                )
                for h, w in padded
            )
            for height, width in sizes
        )
        rows, first_token, first_slot = [], 0, 0
        for image in shapes:
            for level, ((h, w), (padded_h, padded_w)) in enumerate(zip(image, padded, strict=True)):
                rows.append((w, h, level, first_token, first_slot, padded_w, h * w))
                first_token, first_slot = first_token + h * w, first_slot + padded_h * padded_w
        table = upload(rows, torch.int64, maps[0].device)
        table = table.repeat_interleave(table[:, 6], 0, output_size=first_token)
        index = torch.arange(first_token, device=table.device) - table[:, 3]
        x, y = index % table[:, 0], index // table[:, 0]

        tokens = torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1).flatten(0, 1)
        slots = None
        if first_token < first_slot:
            slots = table[:, 4] + y * table[:, 5] + x
            tokens = tokens.index_select(0, slots)
        cells, extents = torch.stack([x, y], 1).float(), table[:, :2].float()
        return cls(tokens, shapes, padded, cells, extents, table[:, 2], slots)

    @cached_property
    def centres(self) -> Tensor:
        """(N, 2): each token's place in its image, from 0 to 1."""
        return (self.cells + 0.5) / self.extents

    @cached_property
    def unpadded(self) -> Tensor | None:
        """(B, S): True for the cells that show an image; None if all do."""
        if self.slots is None:
            return None
        return self.pad(torch.ones_like(self.slots, dtype=torch.bool))

    def pad(self, packed: Tensor, fill: float = 0) -> Tensor:
        """(N, ...) -> (B, S, ...)."""
        batch = len(self.shapes), sum(h * w for h, w in self.padded_shapes)
        if self.slots is not None:
            blank = packed.new_full((batch[0] * batch[1], *packed.shape[1:]), fill)
            packed = blank.index_copy_(0, self.slots, packed)
        return packed.unflatten(0, batch)

    def layout(self, queries: int | None = None) -> Layout:
        """For so many queries an image or, by default, for the tokens themselves as queries."""
        counts = tuple(queries or sum(h * w for h, w in image) for image in self.shapes)
        device = self.tokens.device
        return build_layout(self.shapes, counts, device, select_kernel(device, self.tokens.dtype))
