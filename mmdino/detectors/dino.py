"""DINO: DETR with Improved DeNoising Anchor Boxes (arXiv 2203.03605)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from mmdino.denoising import CdnQueryGenerator
from mmdino.detectors import stock_config
from mmdino.detectors.deformable import DeformableDetector
from mmdino.layers.embedding import table_of
from mmdino.layers.feed_forward import is_rowwise
from mmdino.layers.proposals import Candidates, best_cells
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
        classes = self.bbox_head.num_classes
        self.dn_query_generator = stock_config.read_denoising(
            model, CdnQueryGenerator, classes, width
        )
        model.close()

    def _project(self, tokens: Tensor) -> Tensor:
        return self.memory_trans_norm(self.memory_trans_fc(tokens))

    def _propose(self, memory: Pyramid, scored: bool) -> tuple[Tensor, Tensor | None, Tensor]:
        """The best cells' (B, Q, E) features, their class logits if `scored`, and box logits."""
        cells, head = Candidates.of(memory), self.bbox_head
        classify, regress = (partial(f, PROPOSAL_BRANCH) for f in (head.classify, head.regress))
        projection = self.memory_trans_fc, self.memory_trans_norm
        if is_rowwise(*projection) and head.is_rowwise(PROPOSAL_BRANCH):
            # Only the chosen rows are trained, so they go through again and the rest keep no graph.
            with torch.no_grad():
                scores = classify(self._project(cells.tokens)).amax(1)
            rows = cells.rows.gather(1, best_cells(scores[cells.rows], self.num_queries))
            features = self._project(cells.tokens_at(rows))
            boxes = cells.box_logits[rows] + regress(features)
            return features, classify(features) if scored else None, boxes

        features = self._project(cells.tokens_at(cells.rows))
        logits, boxes = classify(features), cells.box_logits[cells.rows] + regress(features)
        best = best_cells(logits.amax(2), self.num_queries)[..., None]
        features, logits, boxes = (
            x.gather(1, best.expand(-1, -1, x.shape[2])) for x in (features, logits, boxes)
        )
        return features, logits if scored else None, boxes

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        batch = memory.images, -1, -1
        if self.query_selection == "static":
            content, anchors = table_of(self.query_embedding), table_of(self.anchor_embedding)
            return Queries(content.expand(batch), anchors.sigmoid().expand(batch)), None

        features, logits, box_logits = self._propose(memory, scored)
        boxes = box_logits.sigmoid()
        if self.query_selection == "selected":
            content = features.detach()
        else:
            content = table_of(self.query_embedding)[: boxes.shape[1]].expand(batch)
        proposals = None if logits is None else Predictions(logits[None], boxes[None])
        return Queries(content, boxes.detach()), proposals
