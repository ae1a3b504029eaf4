"""The decoder of DINO and of DN-Deformable-DETR."""

from torch import Tensor, nn

from mmdino.layers.anchor_decoder import Refinement, Regress
from mmdino.layers.deformable_attention import DeformableAttention
from mmdino.layers.dense_attention import DenseAttention, as_bias
from mmdino.layers.feed_forward import MLP, each_layer
from mmdino.layers.options import DecoderOptions, DeformableOptions
from mmdino.layers.position import AnchorCode
from mmdino.layers.pyramid import Pyramid
from mmdino.layers.stack import Layer, Stack
from mmdino.ops import Layout
from mmdino.records import Decoded, Queries
from mmdino.runtime import autocast_like


class DeformableDecoderLayer(Layer):
    def forward(
        self,
        content: Tensor,
        positions: Tensor,
        anchors: Tensor,
        bias: Tensor | None,
        tokens: Tensor,
        layout: Layout,
    ) -> Tensor:
        placed = content + positions
        content = self.norms[0](content + self.self_attn(placed, placed, content, bias))
        placed = (content + positions).flatten(0, 1)
        attended = self.cross_attn(placed, anchors.flatten(0, 1), tokens, layout)
        return self.finish(content, attended.view_as(content))


class DeformableDecoder(Stack):
    def __init__(
        self,
        options: DecoderOptions[DeformableOptions],
        refinement: Refinement,
        final_norm: bool,
        scale_positions: bool,
    ) -> None:
        width = options.self_attention.width
        super().__init__(
            options.stack,
            lambda _: DeformableDecoderLayer(
                width,
                options.stack,
                DenseAttention(options.self_attention),
                DeformableAttention(options.cross_attention),
            ),
        )
        self.refinement = refinement
        self.anchor_code = AnchorCode(width)
        self.ref_point_head = MLP(2 * width, width, width)
        self.query_scale = MLP(width, width, width) if scale_positions else None
        self.norm = nn.LayerNorm(width) if final_norm else nn.Identity()
        self.reset_parameters()

    def forward(
        self, queries: Queries, memory: Pyramid, regress: Regress, all_layers: bool
    ) -> Decoded:
        tokens = autocast_like(memory.tokens)
        layout, bias = memory.layout(queries.content.shape[1]), as_bias(queries.blocked, tokens)
        # Trained models read an anchor's code in the frame of the padded finest level.
        ratios = memory.shown()

        def step(index: int, content: Tensor, anchors: Tensor) -> Tensor:
            positions = self.ref_point_head(self.anchor_code(anchors * ratios))
            if self.query_scale is not None and index > 0:
                positions = positions * self.query_scale(content)
            return self.run_layer(index, content, positions, anchors, bias, tokens, layout)

        decoded = self.refinement.decode(queries, len(self.layers), step, regress, all_layers)
        return decoded._replace(hidden=each_layer(self.norm, decoded.hidden))
