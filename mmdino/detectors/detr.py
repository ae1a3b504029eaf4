"""DETR: End-to-End Object Detection with Transformers (arXiv 2005.12872)."""

from typing import Any

from torch import nn

from mmdino.detectors import stock_config
from mmdino.detectors.dense import DenseDetector
from mmdino.heads import DETRHead
from mmdino.layers.dense_decoder import DenseDecoder
from mmdino.layers.embedding import table_of
from mmdino.layers.pyramid import Pyramid
from mmdino.records import Outputs, Targets
from mmdino.registry import MODELS
from mmdino.section import Section


@MODELS.register_module()
class DETR(DenseDetector):
    """Takes the `model` dict of a stock DETR config."""

    def __init__(self, **config: Any) -> None:
        model = Section("model", config)
        super().__init__(model, DETRHead, scale_positions=False)
        decoder, width = model.child("decoder"), self.embed_dims
        self.decoder = DenseDecoder(
            stock_config.read_decoder(decoder, width, stock_config.read_dense),
            stock_config.read_norm(decoder.child("post_norm_cfg"), width),
        )
        self.query_embedding = nn.Embedding(self.num_queries, width)
        model.close()

    def transform(self, pyramid: Pyramid, targets: Targets | None, all_layers: bool) -> Outputs:
        decoded = self.decoder(table_of(self.query_embedding), self.encode(pyramid), all_layers)
        return Outputs(self.bbox_head(decoded))
