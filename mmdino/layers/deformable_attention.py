"""Attention of each query to a few points around its anchor."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.layers.linear import Linear
from mmdino.layers.options import DeformableOptions
from mmdino.ops import Layout, packed_deformable_attention


class DeformableAttention(nn.Module):
    def __init__(self, options: DeformableOptions) -> None:
        super().__init__()
        self.options = options
        self.samples = options.heads, options.levels, options.points
        self.sampling_offsets = Linear(options.width, math.prod(self.samples) * 2)
        self.attention_weights = Linear(options.width, math.prod(self.samples))
        self.value_proj = Linear(options.width, options.value_width)
        self.output_proj = Linear(options.value_width, options.width)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Each head starts by looking in its own direction, with its points one step apart."""
        for layer in (self.value_proj, self.output_proj):
            nn.init.xavier_uniform_(layer.weight)
            layer.bias.zero_()
        for parameter in (self.sampling_offsets.weight, *self.attention_weights.parameters()):
            parameter.zero_()
        heads, _, points = self.samples
        angles = torch.arange(heads) * (2 * math.pi / heads)
        directions = F.normalize(torch.stack([angles.cos(), angles.sin()], 1), p=math.inf)
        steps = torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias.view(*self.samples, 2).copy_(directions[:, None, None] * steps)

    def aim(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """The offsets of each query's points, and the logits of their weights."""
        offsets = self.sampling_offsets(query).reshape(-1, *self.samples, 2)
        return offsets, self.attention_weights(query).reshape(-1, *self.samples)

    def forward(self, query: Tensor, anchors: Tensor, tokens: Tensor, layout: Layout) -> Tensor:
        """(R, E) queries with (R, 2 or 4) anchors, and (N, E) tokens -> (R, E)."""
        value = self.value_proj(tokens).unflatten(1, (self.options.heads, -1))
        # Autocast would cast the query once for each layer that reads it.
        offsets, logits = self.aim(query.to(value.dtype))
        mixed = packed_deformable_attention(value, layout, offsets, logits, anchors)
        return F.dropout(self.output_proj(mixed), self.options.dropout, self.training)
