"""The encoder of DINO and of DN-Deformable-DETR."""

from dataclasses import replace

from torch import Tensor

from mmdino.layers.deformable_attention import DeformableAttention
from mmdino.layers.options import DeformableOptions, EncoderOptions
from mmdino.layers.pyramid import Pyramid
from mmdino.layers.stack import Layer, Stack
from mmdino.ops import Layout


class DeformableEncoderLayer(Layer):
    def forward(self, tokens: Tensor, positions: Tensor, centres: Tensor, layout: Layout) -> Tensor:
        return self.finish(tokens, self.self_attn(tokens + positions, centres, tokens, layout))


class DeformableEncoder(Stack):
    def __init__(self, options: EncoderOptions[DeformableOptions]) -> None:
        attention = options.attention
        super().__init__(
            options.stack,
            lambda _: DeformableEncoderLayer(
                attention.width, options.stack, DeformableAttention(attention)
            ),
        )
        self.reset_parameters()

    def forward(self, pyramid: Pyramid, positions: Tensor) -> Pyramid:
        tokens, layout = pyramid.tokens, pyramid.layout()
        for index in range(len(self.layers)):
            tokens = self.run_layer(index, tokens, positions, pyramid.centres, layout)
        return replace(pyramid, tokens=tokens)
