"""DETR: End-to-End Object Detection with Transformers (arXiv 2005.12872)."""

from typing import Any

import torch
from torch import nn

from mmdino.models.detectors.base import SetDetector
from mmdino.models.detectors.wiring import Wiring
from mmdino.models.heads import DETRHead
from mmdino.models.layers import DenseDecoder, DenseEncoder, Pyramid
from mmdino.records import Predictions, Queries
from mmdino.registry import MODELS
from mmdino.utils.embedding import table_of


@MODELS.register_module()
class DETR(SetDetector):
    """Takes the `model` dict of a stock DETR config. Its queries are learned encodings."""

    wiring = Wiring(DenseEncoder, DenseDecoder, DETRHead, multi_scale=False)
    query_parts = ("query_embedding",)

    def __init__(self, **parts: Any) -> None:
        super().__init__(self.wiring, **parts)
        self.query_embedding = nn.Embedding(self.num_queries, self.embed_dims)

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        positions = table_of(self.query_embedding).expand(memory.images, -1, -1)
        return Queries(torch.zeros_like(positions), None, positions=positions), None
