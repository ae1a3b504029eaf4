"""The decoder of DETR."""

from typing import Any

import torch
from torch import Tensor

from mmdino.config.options import checked
from mmdino.models.layers.dense_attention import DenseAttention, Memory
from mmdino.models.layers.feed_forward import each_layer
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.layers.refinement import Regress
from mmdino.models.layers.stack import Factory, Layer, Stack, attention_slots, layer_slot, norm_slot
from mmdino.records import Decoded, Queries
from mmdino.registry import MODELS

POST_NORM = {"post_norm": norm_slot("post_norm_cfg")}


@MODELS.register_module()
class DenseDecoderLayer(Layer):
    """Dense self-attention, then dense cross-attention. Takes Layer's arguments."""

    slots = attention_slots(DenseAttention, DenseAttention)

    def forward(self, content: Tensor, positions: Tensor, keys: Tensor, memory: Memory) -> Tensor:
        """(B, Q, E) content and encodings, and (B, S, E) tokens plus encodings -> (B, Q, E)."""
        placed = content + positions
        content = self.norms[0](content + self.self_attn(placed, placed, content, None))
        attended = self.cross_attn(content + positions, keys, memory.tokens, memory.bias)
        return self.finish(content, attended)


@MODELS.register_module()
class DenseDecoder(Stack):
    """Its queries have positional encodings, and no anchors.

    Args:
        post_norm: Makes, from `post_norm_cfg`, the norm of each layer's output.
        stack: Stack's arguments.
    """

    slots = layer_slot(DenseDecoderLayer) | POST_NORM

    @checked()
    def __init__(self, post_norm: Factory, **stack: Any) -> None:
        super().__init__(**stack)
        self.post_norm = post_norm()

    def normalised(self, hidden: list[Tensor], all_layers: bool) -> Tensor:
        """Each layer's (B, Q, E) content -> the (K, B, Q, E) that the head reads."""
        return each_layer(self.post_norm, torch.stack(hidden) if all_layers else hidden[-1][None])

    def forward(
        self, queries: Queries, pyramid: Pyramid, regress: Regress, all_layers: bool
    ) -> Decoded:
        memory, content, hidden = Memory.of(pyramid), queries.content, []
        keys = memory.tokens + memory.positions
        for index in range(self.num_layers):
            content = self.run_layer(index, content, queries.positions, keys, memory)
            hidden.append(content)
        return Decoded(self.normalised(hidden, all_layers), None)
