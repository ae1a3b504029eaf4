"""The decoders whose queries attend to points around their anchors."""

from collections.abc import Callable
from types import NoneType
from typing import Any

from torch import Tensor, nn

from mmdino.config.options import Count, Epsilon, checked
from mmdino.models.layers.deformable_attention import DeformableAttention
from mmdino.models.layers.dense_attention import DenseAttention, as_bias
from mmdino.models.layers.feed_forward import MLP, each_layer, with_xavier
from mmdino.models.layers.positional_encoding import AnchorEncoding
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.layers.refinement import REFINEMENT, Refinement, Regress, Step
from mmdino.models.layers.stack import Layer, Stack, attention_slots, layer_slot
from mmdino.ops import Layout
from mmdino.records import Decoded, Queries
from mmdino.registry import MODELS
from mmdino.utils.runtime import autocast_like


@MODELS.register_module()
class DeformableDecoderLayer(Layer):
    """Dense self-attention, then deformable cross-attention. Takes Layer's arguments."""

    slots = attention_slots(DenseAttention, DeformableAttention)

    def forward(
        self,
        content: Tensor,
        positions: Tensor,
        anchors: Tensor,
        bias: Tensor | None,
        tokens: Tensor,
        layout: Layout,
    ) -> Tensor:
        """Returns the queries' new content.

        Args:
            content: (B, Q, E).
            positions: (B, Q, E) positional encodings of the queries.
            anchors: (B, Q, 4) boxes or (B, Q, 2) points.
            bias: (Q, Q), added in self-attention to hide the denoising queries.
            tokens: (N, E), from the encoder.
            layout: Where each image's tokens and queries are.
        """
        placed = content + positions
        content = self.norms[0](content + self.self_attn(placed, placed, content, bias))
        placed = (content + positions).flatten(0, 1)
        attended = self.cross_attn(placed, anchors.flatten(0, 1), tokens, layout)
        return self.finish(content, attended.view_as(content))


@MODELS.register_module()
class DeformableDecoder(Stack):
    """Deformable DETR's decoder, whose queries bring their own positional encodings.

    Args:
        refinement: Builds, from the dict of that name, the part that moves the anchors.
        logit_eps: The clamp of the inverse sigmoid, in moving them.
        stack: Stack's arguments.
    """

    slots = layer_slot(DeformableDecoderLayer) | REFINEMENT

    @checked(post_norm_cfg=NoneType)
    def __init__(
        self, refinement: Callable[..., Refinement], logit_eps: Epsilon = 1e-5, **stack: Any
    ) -> None:
        super().__init__(**stack)
        self.refinement = refinement(logit_eps=logit_eps)

    def positions_of(self, queries: Queries, memory: Pyramid) -> Step:
        """A function that gives a layer the (B, Q, E) positional encodings of its queries."""
        positions = queries.positions
        assert positions is not None
        return lambda index, content, anchors: positions

    def forward(
        self, queries: Queries, memory: Pyramid, regress: Regress, all_layers: bool
    ) -> Decoded:
        tokens, positions_of = autocast_like(memory.tokens), self.positions_of(queries, memory)
        layout, bias = memory.layout(queries.content.shape[1]), as_bias(queries.blocked, tokens)

        def step(index: int, content: Tensor, anchors: Tensor) -> Tensor:
            positions = positions_of(index, content, anchors)
            return self.run_layer(index, content, positions, anchors, bias, tokens, layout)

        return self.refinement.decode(queries, self.num_layers, step, regress, all_layers)


@MODELS.register_module()
class DINODecoder(DeformableDecoder):
    """The decoder of DINO and of DN-Deformable-DETR, which encodes each layer's anchors anew.

    Args:
        embed_dims: The model's width, E.
        final_norm: Whether each layer's output is normalised for the head.
        scale_positions: Whether the content scales the positional encodings, after the first layer.
        logit_eps: The clamp of the inverse sigmoid, in moving the anchors.
        decoder: DeformableDecoder's other arguments.
    """

    @checked()
    def __init__(
        self,
        embed_dims: Count,
        final_norm: bool = True,
        scale_positions: bool = False,
        logit_eps: Epsilon = 1e-3,
        **decoder: Any,
    ) -> None:
        super().__init__(logit_eps=logit_eps, **decoder)
        self.anchor_encoding = AnchorEncoding(embed_dims)
        self.ref_point_head = with_xavier(MLP(2 * embed_dims, embed_dims, embed_dims))
        self.query_scale = with_xavier(MLP(*[embed_dims] * 3)) if scale_positions else None
        self.norm = nn.LayerNorm(embed_dims) if final_norm else nn.Identity()

    def positions_of(self, queries: Queries, memory: Pyramid) -> Step:
        # Trained models encode an anchor in the frame of the padded finest level.
        ratios = memory.shown()

        def encode(index: int, content: Tensor, anchors: Tensor) -> Tensor:
            positions = self.ref_point_head(self.anchor_encoding(anchors * ratios))
            if self.query_scale is not None and index > 0:
                positions = positions * self.query_scale(content)
            return positions

        return encode

    def forward(
        self, queries: Queries, memory: Pyramid, regress: Regress, all_layers: bool
    ) -> Decoded:
        decoded = super().forward(queries, memory, regress, all_layers)
        return decoded._replace(hidden=each_layer(self.norm, decoded.hidden))
