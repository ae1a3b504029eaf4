"""Feature maps as one run of tokens, with the padding left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from mmdino.errors import InputError
from mmdino.ops import Layout, select_kernel
from mmdino.ops.layout import Shapes, WholeLayout, build_layout
from mmdino.records import Size
from mmdino.utils.runtime import upload


def unpadded_cells(cells: int, padded_pixels: int, pixels: int) -> int:
    """How many cells of an axis show the image, when its mask is resized by nearest neighbour."""
    # float32, because torch's resize rounds so and trained models saw its masks.
    sources = np.arange(cells, dtype=np.float32) * (np.float32(padded_pixels) / np.float32(cells))
    return int(np.count_nonzero(sources < pixels))


@dataclass(frozen=True)
class Pyramid:
    """The cells of all levels and images, as tokens.

    Padded cells affect no result, so they are left out and no layer spends time on them. `to_maps`
    and `with_maps` serve an encoder that works on feature maps.
    """

    tokens: Tensor  # (N, E): image by image, level by level, row by row
    shapes: tuple[Shapes, ...]  # of each image, unpadded
    padded_shapes: Shapes
    cells: Tensor  # (N, 2): each token's (x, y)
    extents: Tensor  # (N, 2): the (width, height) of its level
    levels: Tensor  # (N,)
    slots: Tensor | None  # (N,): its row in the padded batch; None if nothing is padded
    positions: Tensor | None = field(default=None, kw_only=True)  # (N, E) positional encodings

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

        tokens, slots = _tokens(maps), None
        if first_token < first_slot:
            slots = table[:, 4] + y * table[:, 5] + x
            tokens = tokens.index_select(0, slots)
        cells, extents = torch.stack([x, y], 1).float(), table[:, :2].float()
        return cls(tokens, shapes, padded, cells, extents, table[:, 2], slots)

    @property
    def images(self) -> int:
        return len(self.shapes)

    def shown(self) -> Tensor:
        """(B, 1, 4): how much of the padded finest level's width and height each image fills."""
        padded_h, padded_w = self.padded_shapes[0]
        shares = [[(w / padded_w, h / padded_h) * 2] for (h, w), *_ in self.shapes]
        return upload(shares, torch.float32, self.tokens.device)

    @cached_property
    def centres(self) -> Tensor:
        """(N, 2): each token's position in its image, from 0 to 1."""
        return (self.cells + 0.5) / self.extents

    @cached_property
    def unpadded(self) -> Tensor | None:
        """(B, S): True for the cells that show an image; None if all do."""
        if self.slots is None:
            return None
        return self.pad(torch.ones_like(self.slots, dtype=torch.bool))

    def pad(self, packed: Tensor, fill: float = 0) -> Tensor:
        """(N, ...) -> (B, S, ...)."""
        batch = self.images, sum(h * w for h, w in self.padded_shapes)
        if self.slots is not None:
            blank = packed.new_full((batch[0] * batch[1], *packed.shape[1:]), fill)
            packed = blank.index_copy_(0, self.slots, packed)
        return packed.unflatten(0, batch)

    def unpad(self, padded: Tensor) -> Tensor:
        """(B, S, ...) -> (N, ...)."""
        rows = padded.flatten(0, 1)
        return rows if self.slots is None else rows.index_select(0, self.slots)

    def to_maps(self) -> list[Tensor]:
        """A (B, E, height, width) map for each level, with zeros in the padding."""
        levels = self.pad(self.tokens).split([h * w for h, w in self.padded_shapes], 1)
        pairs = zip(levels, self.padded_shapes, strict=True)
        return [level.unflatten(1, shape).permute(0, 3, 1, 2) for level, shape in pairs]

    def with_maps(self, maps: Sequence[Tensor]) -> "Pyramid":
        """This pyramid with the tokens of `maps`, which have the shapes of its own."""
        shapes = [tuple(level.shape[2:]) for level in maps]
        if not torch.jit.is_tracing() and shapes != list(map(tuple, self.padded_shapes)):
            raise InputError(f"with_maps needs maps of {self.padded_shapes}, and got {shapes}.")
        return replace(self, tokens=self.unpad(_tokens(maps).unflatten(0, (self.images, -1))))

    def layout(self, queries: int | None = None) -> Layout | WholeLayout:
        """For so many queries an image or, by default, for the tokens themselves as queries."""
        counts = tuple(queries or sum(h * w for h, w in image) for image in self.shapes)
        device = self.tokens.device
        return build_layout(self.shapes, counts, device, select_kernel(device, self.tokens.dtype))


@dataclass(frozen=True)
class WholePyramid(Pyramid):
    """Of images that fill their batch. No loop runs over a size, so a tracer fixes none."""

    count: int

    @classmethod
    def of(cls, maps: Sequence[Tensor]) -> "WholePyramid":
        shapes, count = tuple((m.shape[2], m.shape[3]) for m in maps), maps[0].shape[0]
        tables = []
        for level, (h, w) in enumerate(shapes):
            blank = maps[0].new_zeros(h, w)
            x, y = blank + torch.arange(w), blank + torch.arange(h)[:, None]
            tables.append(torch.stack([x, y, blank + w, blank + h, blank + level], 2).flatten(0, 1))
        table = torch.cat(tables).repeat(count, 1)
        cells, extents, levels = table[:, :2], table[:, 2:4], table[:, 4].long()
        return cls(_tokens(maps), (), shapes, cells, extents, levels, None, count)

    @property
    def images(self) -> int:
        return self.count

    def shown(self) -> Tensor:
        return self.tokens.new_ones(1, 1, 4)

    def layout(self, queries: int | None = None) -> WholeLayout:
        return WholeLayout(self.count, self.padded_shapes)


def _tokens(maps: Sequence[Tensor]) -> Tensor:
    return torch.cat([level.flatten(2).transpose(1, 2) for level in maps], 1).flatten(0, 1)
