"""The decoder of DAB-DETR and DN-DETR, whose attention follows each anchor's place and size."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from mmdino.layers.anchor_decoder import Refinement, Regress
from mmdino.layers.conditional_attention import ConditionalCrossAttention, ConditionalSelfAttention
from mmdino.layers.dense_attention import Memory, as_bias
from mmdino.layers.embedding import table_of
from mmdino.layers.feed_forward import MLP, each_layer
from mmdino.layers.options import ConditionalOptions, DecoderOptions, DenseOptions
from mmdino.layers.position import AnchorCode
from mmdino.layers.stack import Layer, Stack
from mmdino.records import Decoded, Queries


class ConditionalDecoderLayer(Layer):
    def forward(
        self,
        content: Tensor,
        positions: Tensor,
        places: Tensor,
        bias: Tensor | None,
        memory: Memory,
    ) -> Tensor:
        content = self.norms[0](content + self.self_attn(content, positions, bias))
        return self.finish(content, self.cross_attn(content, positions, places, memory))


class ConditionalDecoder(Stack):
    query_scale: MLP | nn.Embedding

    def __init__(
        self,
        options: DecoderOptions[DenseOptions],
        conditions: ConditionalOptions,
        refinement: Refinement,
        final_norm: Callable[[], nn.Module],
    ) -> None:
        width = options.self_attention.width
        super().__init__(
            options.stack,
            lambda index: ConditionalDecoderLayer(
                width,
                options.stack,
                ConditionalSelfAttention(options.self_attention),
                ConditionalCrossAttention(
                    options.cross_attention, index == 0 or conditions.keep_query_positions
                ),
            ),
        )
        self.refinement = refinement
        self.anchor_code = AnchorCode(width)
        self.post_norm = final_norm()
        if conditions.scale == "fix_elewise":
            self.query_scale = nn.Embedding(len(self.layers), width)
        else:
            self.query_scale = MLP(width, width, 1 if conditions.scale == "cond_scalar" else width)
        self.ref_point_head = MLP(2 * width, width, width)
        self.ref_anchor_head = MLP(width, width, 2) if conditions.modulated else None
        self.reset_parameters()
        if conditions.initial_focus:
            self._focus_on_anchors(conditions.initial_focus)

    @torch.no_grad()
    def _focus_on_anchors(self, gain: float) -> None:
        """Project anchors' and cells' codes alike, so that their product peaks at the anchor."""
        for attention in self.modules():
            if isinstance(attention, ConditionalCrossAttention):
                attention.qpos_sine_proj.weight.copy_(gain * attention.kpos_proj.weight)
                attention.qpos_sine_proj.bias.zero_()
        if isinstance(self.query_scale, nn.Embedding):
            self.query_scale.weight.fill_(1)
        else:
            weight, bias = self.query_scale.layers[-1].parameters()
            weight.zero_()
            bias.fill_(1)

    def _places(self, index: int, content: Tensor, anchors: Tensor, code: Tensor) -> Tensor:
        """The code of the anchor's centre, sharpened along each axis on which it is small."""
        places = code[..., : content.shape[2]]
        if isinstance(self.query_scale, nn.Embedding):
            places = places * table_of(self.query_scale)[index]
        elif index > 0:
            places = places * self.query_scale(content)
        if self.ref_anchor_head is None:
            return places
        sharpness = self.ref_anchor_head(content).sigmoid() / anchors[..., 2:]
        return (places.unflatten(2, (2, -1)) * sharpness.flip(2)[..., None]).flatten(2)

    def forward(
        self, queries: Queries, memory: Memory, regress: Regress, all_layers: bool
    ) -> Decoded:
        bias = as_bias(queries.blocked, memory.tokens)

        def step(index: int, content: Tensor, anchors: Tensor) -> Tensor:
            code = self.anchor_code(anchors)
            places = self._places(index, content, anchors, code)
            return self.run_layer(index, content, self.ref_point_head(code), places, bias, memory)

        decoded = self.refinement.decode(queries, len(self.layers), step, regress, all_layers)
        return decoded._replace(hidden=each_layer(self.post_norm, decoded.hidden))
