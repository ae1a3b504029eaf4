"""The encoder of Deformable DETR and of DINO."""

from dataclasses import replace

from torch import Tensor

from mmdino.models.layers.deformable_attention import DeformableAttention
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.layers.stack import Encoder, Layer, attention_slots, layer_slot
from mmdino.ops import Layout
from mmdino.registry import MODELS


@MODELS.register_module()
class DeformableEncoderLayer(Layer):
    """Each token attends to points around itself. Takes Layer's arguments."""

    slots = attention_slots(DeformableAttention)

    def forward(self, tokens: Tensor, positions: Tensor, centres: Tensor, layout: Layout) -> Tensor:
        """(N, E) tokens with their (N, E) positional encodings and (N, 2) centres -> (N, E)."""
        return self.finish(tokens, self.self_attn(tokens + positions, centres, tokens, layout))


@MODELS.register_module()
class DeformableEncoder(Encoder):
    """Deformable layers over all levels. Takes Stack's arguments."""

    slots = layer_slot(DeformableEncoderLayer)

    def forward(self, pyramid: Pyramid) -> Pyramid:
        tokens, layout = pyramid.tokens, pyramid.layout()
        for index in range(self.num_layers):
            tokens = self.run_layer(index, tokens, pyramid.positions, pyramid.centres, layout)
        return replace(pyramid, tokens=tokens)
