"""The encoder of DETR, DAB-DETR and DN-DETR."""

from torch import Tensor

from mmdino.layers.dense_attention import DenseAttention, Memory, as_bias
from mmdino.layers.feed_forward import MLP
from mmdino.layers.options import DenseOptions, EncoderOptions
from mmdino.layers.pyramid import Pyramid
from mmdino.layers.stack import Layer, Stack
from mmdino.runtime import autocast_like


class DenseEncoderLayer(Layer):
    def forward(self, tokens: Tensor, positions: Tensor, bias: Tensor | None) -> Tensor:
        placed = tokens + positions
        return self.finish(tokens, self.self_attn(placed, placed, tokens, bias))


class DenseEncoder(Stack):
    def __init__(self, options: EncoderOptions[DenseOptions], scale_positions: bool) -> None:
        width = options.attention.width
        super().__init__(
            options.stack,
            lambda _: DenseEncoderLayer(width, options.stack, DenseAttention(options.attention)),
        )
        self.query_scale = MLP(width, width, width) if scale_positions else None
        self.reset_parameters()

    def forward(self, pyramid: Pyramid, positions: Tensor) -> Memory:
        tokens, positions, bias = pyramid.pad(pyramid.tokens), pyramid.pad(positions), None
        if pyramid.unpadded is not None:
            bias = as_bias(~pyramid.unpadded[:, None, None], autocast_like(tokens))
        for index in range(len(self.layers)):
            scaled = positions if self.query_scale is None else positions * self.query_scale(tokens)
            tokens = self.run_layer(index, tokens, scaled, bias)
        return Memory(autocast_like(tokens), autocast_like(positions), bias)
