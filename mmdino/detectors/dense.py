"""What the detectors with dense attention share: one level, and its encoder."""

from collections.abc import Sequence

from torch import Tensor

from mmdino.detectors import stock_config
from mmdino.detectors.base import SetDetector
from mmdino.heads import SetHead
from mmdino.layers.dense_attention import Memory
from mmdino.layers.dense_encoder import DenseEncoder
from mmdino.layers.pyramid import Pyramid
from mmdino.section import Section


class DenseDetector(SetDetector):
    def __init__(self, model: Section, head: type[SetHead], scale_positions: bool) -> None:
        super().__init__(model, multi_scale=False)
        encoder = stock_config.read_encoder(model.child("encoder"), stock_config.read_dense)
        self.embed_dims = encoder.attention.width
        self.bbox_head = stock_config.read_head(model, head, self.embed_dims)
        self.positional_encoding = stock_config.read_image_code(model, self.embed_dims)
        self.encoder = DenseEncoder(encoder, scale_positions)

    def select_levels(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        return maps[-1:]

    def encode(self, pyramid: Pyramid) -> Memory:
        return self.encoder(pyramid, self.positional_encoding(pyramid))
