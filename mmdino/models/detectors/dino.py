"""DINO: DETR with Improved DeNoising Anchor Boxes (arXiv 2203.03605)."""

from collections.abc import Mapping
from typing import Any, Literal

from torch import nn

from mmdino.config.options import Options, check, checked
from mmdino.denoising import CdnQueryGenerator
from mmdino.models.detectors.two_stage import TwoStageDetector
from mmdino.models.detectors.wiring import Wiring, build_denoising
from mmdino.models.heads import DINOHead
from mmdino.models.layers import DeformableEncoder, DINODecoder, Pyramid
from mmdino.models.layers.feed_forward import with_xavier
from mmdino.records import Predictions, Queries
from mmdino.registry import MODELS
from mmdino.utils.embedding import table_of


@MODELS.register_module()
class DINO(TwoStageDetector):
    """Takes the `model` dict of a stock DINO config.

    Args:
        query_selection: With "mixed", anchors come from the encoder and content is learned. With
            "selected" both come from the encoder, and with "static" both are learned. A dict is the
            config of the part that selects, and may have one of the first two as its `mode`.
        look_forward: With "twice", a layer's box loss also trains the layer before.
        dn_cfg: The options of `CdnQueryGenerator`; None for no denoising.
    """

    query_parts = ("query_embedding", "anchor_embedding")

    @checked(as_two_stage=Literal[True], with_box_refine=Literal[True])
    def __init__(
        self,
        query_selection: Literal["mixed", "selected", "static"] | Options = "mixed",
        look_forward: Literal["twice", "once"] = "twice",
        dn_cfg: Options | None = None,
        **parts: Any,
    ) -> None:
        mode, selection = query_selection, {}
        if isinstance(query_selection, Mapping):
            selection = dict(query_selection)
            mode = selection.pop("mode", "mixed")
            check("model.query_selection", "mode", mode, Literal["mixed", "selected"])
        facts = {"look_forward": look_forward, "scores_proposals": mode != "static"}
        super().__init__(Wiring(DeformableEncoder, DINODecoder, DINOHead, True, facts), **parts)
        self.query_selection = mode
        if mode != "selected":
            self.query_embedding = with_xavier(nn.Embedding(self.num_queries, self.embed_dims))
        if mode == "static":
            self.anchor_embedding = nn.Embedding(self.num_queries, 4)
        else:
            self.add_proposals(selection)
        self.dn_query_generator = build_denoising(dn_cfg, CdnQueryGenerator, self.bbox_head)

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        batch = memory.images, -1, -1
        if self.query_selection == "static":
            content, anchors = table_of(self.query_embedding), table_of(self.anchor_embedding)
            return Queries(content.expand(batch), anchors.sigmoid().expand(batch)), None

        best = self.proposer.for_best(memory, self.selection, self.num_queries, scored)
        boxes = best.box_logits.sigmoid()
        if self.query_selection == "selected":
            content = best.features.detach()
        else:
            content = table_of(self.query_embedding)[: boxes.shape[1]].expand(batch)
        proposals = Predictions(best.logits[None], boxes[None]) if scored else None
        return Queries(content, boxes.detach()), proposals
