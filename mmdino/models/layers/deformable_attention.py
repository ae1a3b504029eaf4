"""Attention of each query to a few points around its anchor."""

import math
from collections.abc import Sequence
from types import NoneType
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.config.options import Amount, Count, Share, checked, path_of, wrong
from mmdino.models.layers.dense_attention import check_heads
from mmdino.models.layers.dropout import dropout
from mmdino.models.layers.linear import Linear
from mmdino.ops import Layout, packed_deformable_attention
from mmdino.registry import MODELS


@MODELS.register_module()
class DeformableAttention(nn.Module):
    """Multi-scale deformable attention, with mmcv's parameters.

    Args:
        embed_dims: The model's width, E.
        num_levels: The pyramid's levels, L.
        num_heads: H.
        num_points: The points of a head on each level, or a list with one count a level.
        dropout: Of the output.
        value_proj_ratio: The width of the values, over E.
        projections: Whether linear layers make the values and the output. D-FINE has neither.
    """

    @checked(batch_first=Literal[True], init_cfg=NoneType, norm_cfg=NoneType, im2col_step=Count)
    def __init__(
        self,
        embed_dims: Count,
        num_levels: Count = 4,
        num_heads: Count = 8,
        num_points: Count | Sequence[Count] = 4,
        dropout: Share = 0.1,
        value_proj_ratio: Amount = 1.0,
        projections: bool = True,
    ) -> None:
        super().__init__()
        check_heads(self, embed_dims, num_heads)
        value_width = int(embed_dims * value_proj_ratio)
        if value_width < num_heads or value_width % num_heads:
            wanted = f"such that {num_heads} heads divide the value's width"
            raise wrong(path_of(self), "value_proj_ratio", value_proj_ratio, wanted)
        if not projections and value_width != embed_dims:
            raise wrong(
                path_of(self), "value_proj_ratio", value_proj_ratio, "1 with no projections"
            )
        counts = (
            tuple(num_points) if isinstance(num_points, Sequence) else (num_points,) * num_levels
        )
        if len(counts) != num_levels:
            wanted = f"one count, or one for each of the {num_levels} levels"
            raise wrong(path_of(self), "num_points", num_points, wanted)
        self.num_heads, self.dropout, self.counts = num_heads, dropout, counts
        # Equal counts keep an axis for the levels. Others put all points of a head on one axis.
        self.points = counts if len(set(counts)) > 1 else ()
        self.samples = (
            (num_heads, sum(counts)) if self.points else (num_heads, num_levels, counts[0])
        )
        self.sampling_offsets = Linear(embed_dims, math.prod(self.samples) * 2)
        self.attention_weights = Linear(embed_dims, math.prod(self.samples))
        self.value_proj = Linear(embed_dims, value_width) if projections else nn.Identity()
        self.output_proj = Linear(value_width, embed_dims) if projections else nn.Identity()
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Each head starts by looking in its own direction, with its points one step apart."""
        for layer in (self.value_proj, self.output_proj):
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                layer.bias.zero_()
        for parameter in (self.sampling_offsets.weight, *self.attention_weights.parameters()):
            parameter.zero_()
        angles = torch.arange(self.num_heads) * (2 * math.pi / self.num_heads)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], 1), p=math.inf)
        steps = torch.cat([torch.arange(1, count + 1) for count in self.counts])[:, None]
        self.sampling_offsets.bias.copy_((directions[:, None] * steps).flatten())

    def aim(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """The offsets of each query's points, and the logits of their weights."""
        offsets = self.sampling_offsets(query).reshape(-1, *self.samples, 2)
        return offsets, self.attention_weights(query).reshape(-1, *self.samples)

    def forward(self, query: Tensor, anchors: Tensor, tokens: Tensor, layout: Layout) -> Tensor:
        """(R, E) queries with (R, 2 or 4) anchors, and (N, E) tokens -> (R, E)."""
        value = self.value_proj(tokens).unflatten(1, (self.num_heads, -1))
        # Autocast would cast the query once for each layer that reads it.
        offsets, logits = self.aim(query.to(value.dtype))
        mixed = packed_deformable_attention(value, layout, offsets, logits, anchors, self.points)
        return dropout(self.output_proj(mixed), self.dropout, self.training)
