"""The encoder of DETR, Conditional DETR, DAB-DETR and DN-DETR."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from mmdino.config.options import Count, checked
from mmdino.models.layers.dense_attention import DenseAttention, padding_bias
from mmdino.models.layers.feed_forward import MLP, with_xavier
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.layers.stack import Encoder, Layer, attention_slots, layer_slot
from mmdino.registry import MODELS


@MODELS.register_module()
class DenseEncoderLayer(Layer):
    """Each token attends to all of its image's. Takes Layer's arguments."""

    slots = attention_slots(DenseAttention)

    def forward(self, tokens: Tensor, positions: Tensor, bias: Tensor | None) -> Tensor:
        """(B, S, E) tokens and encodings, and a (B, 1, 1, S) bias for padding -> (B, S, E)."""
        placed = tokens + positions
        return self.finish(tokens, self.self_attn(placed, placed, tokens, bias))


@MODELS.register_module()
class DenseEncoder(Encoder):
    """Dense layers over the padded batch.

    Args:
        embed_dims: The model's width, E.
        scale_positions: Whether the tokens scale their positional encodings, as in DAB-DETR.
        stack: Stack's arguments.
    """

    slots = layer_slot(DenseEncoderLayer)

    @checked()
    def __init__(self, embed_dims: Count, scale_positions: bool = False, **stack: Any) -> None:
        super().__init__(**stack)
        self.query_scale = with_xavier(MLP(*[embed_dims] * 3)) if scale_positions else None

    def forward(self, pyramid: Pyramid) -> Pyramid:
        assert pyramid.positions is not None
        tokens, positions = pyramid.pad(pyramid.tokens), pyramid.pad(pyramid.positions)
        bias = padding_bias(pyramid, tokens)
        for index in range(self.num_layers):
            scaled = positions if self.query_scale is None else positions * self.query_scale(tokens)
            tokens = self.run_layer(index, tokens, scaled, bias)
        return replace(pyramid, tokens=pyramid.unpad(tokens))
