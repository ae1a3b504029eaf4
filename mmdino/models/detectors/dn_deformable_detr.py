"""DN-DETR's fully deformable variant, which its authors call DN-DAB-Deformable-DETR."""

from typing import Any, Literal

import torch.nn.functional as F
from torch import nn

from mmdino.config.options import Options, checked
from mmdino.denoising import DnQueryGenerator
from mmdino.models.detectors.base import SetDetector
from mmdino.models.detectors.wiring import Wiring, build_denoising
from mmdino.models.heads import DINOHead
from mmdino.models.layers import DeformableEncoder, DINODecoder, Pyramid
from mmdino.records import Predictions, Queries
from mmdino.registry import MODELS
from mmdino.utils.embedding import table_of


@MODELS.register_module()
class DNDeformableDETR(SetDetector):
    """Takes DINO's encoder, decoder and head options. Its anchors and content are learned.

    Args:
        look_forward: With "twice", a layer's box loss also trains the layer before.
        dn_cfg: The options of `DnQueryGenerator`; None for no denoising.
    """

    query_parts = ("query_embedding", "anchor_embedding")

    @checked(as_two_stage=Literal[False], with_box_refine=Literal[True])
    def __init__(
        self,
        look_forward: Literal["once", "twice"] = "once",
        dn_cfg: Options | None = None,
        **parts: Any,
    ) -> None:
        facts = {"look_forward": look_forward, "scores_proposals": False, "first_size_bias": -2.0}
        defaults = {"final_norm": False, "scale_positions": True}
        wiring = Wiring(DeformableEncoder, DINODecoder, DINOHead, True, facts, defaults)
        super().__init__(wiring, **parts)
        # The last channel is left to the indicator, which is 0 in matching queries.
        self.query_embedding = nn.Embedding(self.num_queries, self.embed_dims - 1)
        self.anchor_embedding = nn.Embedding(self.num_queries, 4)
        self.dn_query_generator = build_denoising(dn_cfg, DnQueryGenerator, self.bbox_head)

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        batch = memory.images, -1, -1
        content = F.pad(table_of(self.query_embedding), (0, 1))
        anchors = table_of(self.anchor_embedding).sigmoid()
        return Queries(content.expand(batch), anchors.expand(batch)), None
