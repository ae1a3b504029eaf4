"""DN-DETR's fully deformable variant, which its authors call DN-DAB-Deformable-DETR."""

from typing import Any

import torch.nn.functional as F
from torch import nn

from mmdino.denoising import DnQueryGenerator
from mmdino.detectors import stock_config
from mmdino.detectors.deformable import DeformableDetector
from mmdino.layers.embedding import table_of
from mmdino.layers.pyramid import Pyramid
from mmdino.records import Predictions, Queries
from mmdino.registry import MODELS
from mmdino.section import Section


@MODELS.register_module()
class DNDeformableDETR(DeformableDetector):
    """Takes DINO's encoder, decoder and head options, and DN-DETR's `dn_cfg`."""

    def __init__(self, **config: Any) -> None:
        model = Section("model", config)
        model.choice("as_two_stage", False)
        super().__init__(
            model,
            look_forward_twice=model.choice("look_forward", "once", "twice") == "twice",
            final_norm=False,
            scale_positions=True,
            scores_proposals=False,
            first_size_bias=-2.0,
        )
        classes = self.bbox_head.num_classes
        # The last channel is left to the indicator, which is 0 in matching queries.
        self.query_embedding = nn.Embedding(self.num_queries, self.embed_dims - 1)
        self.anchor_embedding = nn.Embedding(self.num_queries, 4)
        self.dn_query_generator = stock_config.read_denoising(
            model, DnQueryGenerator, classes, self.embed_dims
        )
        model.close()

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        batch = memory.images, -1, -1
        content = F.pad(table_of(self.query_embedding), (0, 1))
        anchors = table_of(self.anchor_embedding).sigmoid()
        return Queries(content.expand(batch), anchors.expand(batch)), None
