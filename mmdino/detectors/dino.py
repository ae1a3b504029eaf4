"""DINO: DETR with Improved DeNoising Anchor Boxes (arXiv 2203.03605)."""

from functools import partial
from typing import Any

from torch import Tensor, nn

from mmdino.denoising import CdnQueryGenerator
from mmdino.detectors.deformable import DeformableDetector
from mmdino.layers.proposals import select_proposals
from mmdino.layers.pyramid import Pyramid
from mmdino.records import Predictions, Queries
from mmdino.registry import MODELS
from mmdino.section import Section

PROPOSAL_BRANCH = -1


@MODELS.register_module()
class DINO(DeformableDetector):
    """Takes the `model` dict of a stock DINO config; docs/configuration.md has the options."""

    def __init__(self, **config: Any) -> None:
        model = Section("model", config)
        model.choice("as_two_stage", True)
        selection = model.choice("query_selection", "mixed", "selected", "static")
        super().__init__(
            model,
            look_forward_twice=model.choice("look_forward", "twice", "once") == "twice",
            final_norm=True,
            scale_positions=False,
            scores_proposals=selection != "static",
            first_size_bias=0.0,
        )
        self.query_selection, width = selection, self.embed_dims
        if selection != "selected":
            self.query_embedding = nn.Embedding(self.num_queries, width)
            nn.init.xavier_uniform_(self.query_embedding.weight)
        if selection == "static":
            self.anchor_embedding = nn.Embedding(self.num_queries, 4)
        else:
            self.memory_trans_fc = nn.Linear(width, width)
            self.memory_trans_norm = nn.LayerNorm(width)
            nn.init.xavier_uniform_(self.memory_trans_fc.weight)
        dn_cfg, classes = model.take("dn_cfg"), self.bbox_head.num_classes
        self.dn_query_generator = (
            None if dn_cfg is None else CdnQueryGenerator(classes, width, **dn_cfg)
        )
        model.close()

    def _project(self, tokens: Tensor) -> Tensor:
        return self.memory_trans_norm(self.memory_trans_fc(tokens))

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        batch = memory.images, -1, -1
        if self.query_selection == "static":
            anchors = self.anchor_embedding.weight.sigmoid()
            return Queries(self.query_embedding.weight.expand(batch), anchors.expand(batch)), None

        classify = partial(self.bbox_head.classify, PROPOSAL_BRANCH)
        features, box_logits = select_proposals(memory, self.num_queries, self._project, classify)
        boxes = (box_logits + self.bbox_head.regress(PROPOSAL_BRANCH, features)).sigmoid()
        if self.query_selection == "selected":
            content = features.detach()
        else:
            content = self.query_embedding.weight[: boxes.shape[1]].expand(batch)
        proposals = Predictions(classify(features)[None], boxes[None]) if scored else None
        return Queries(content, boxes.detach()), proposals
