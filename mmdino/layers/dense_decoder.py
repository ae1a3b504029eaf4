"""The decoder of DETR."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mmdino.layers.dense_attention import DenseAttention, Memory
from mmdino.layers.feed_forward import each_layer
from mmdino.layers.options import DecoderOptions, DenseOptions
from mmdino.layers.stack import Layer, Stack
from mmdino.records import Decoded


class DenseDecoderLayer(Layer):
    def forward(self, content: Tensor, positions: Tensor, keys: Tensor, memory: Memory) -> Tensor:
        placed = content + positions
        content = self.norms[0](content + self.self_attn(placed, placed, content, None))
        attended = self.cross_attn(content + positions, keys, memory.tokens, memory.bias)
        return self.finish(content, attended)


class DenseDecoder(Stack):
    def __init__(
        self, options: DecoderOptions[DenseOptions], final_norm: Callable[[], nn.Module]
    ) -> None:
        super().__init__(
            options.stack,
            lambda _: DenseDecoderLayer(
                options.self_attention.width,
                options.stack,
                DenseAttention(options.self_attention),
                DenseAttention(options.cross_attention),
            ),
        )
        self.post_norm = final_norm()
        self.reset_parameters()

    def forward(self, positions: Tensor, memory: Memory, all_layers: bool) -> Decoded:
        """`positions` are the (Q, E) query embeddings; the content starts at zero."""
        content = positions.new_zeros(memory.tokens.shape[0], *positions.shape)
        keys, hidden = memory.tokens + memory.positions, []
        for index in range(len(self.layers)):
            content = self.run_layer(index, content, positions, keys, memory)
            hidden.append(content)
        stacked = torch.stack(hidden) if all_layers else content[None]
        return Decoded(each_layer(self.post_norm, stacked), None)
