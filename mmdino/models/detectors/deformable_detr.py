"""Deformable DETR: Deformable Transformers for End-to-End Object Detection (arXiv 2010.04159)."""

from typing import Any

from torch import Tensor, nn

from mmdino.config.options import Options, checked, wrong
from mmdino.models.detectors.two_stage import TwoStageDetector
from mmdino.models.detectors.wiring import Wiring
from mmdino.models.heads import DeformableDETRHead
from mmdino.models.layers import DeformableDecoder, DeformableEncoder, FixedAnchors, Pyramid
from mmdino.models.layers.feed_forward import with_xavier
from mmdino.models.layers.positional_encoding import SineEncoding
from mmdino.records import Predictions, Queries
from mmdino.registry import MODELS
from mmdino.utils.embedding import table_of
from mmdino.utils.runtime import widen


@MODELS.register_module()
class DeformableDETR(TwoStageDetector):
    """Takes the `model` dict of a stock Deformable DETR config.

    Args:
        with_box_refine: Whether each layer has its own head, and moves the anchors for the next.
        as_two_stage: Whether the queries come from the encoder's proposals, and are not learned.
        query_selection: With two stages, the config of the part that selects among the proposals.
    """

    query_parts = ("query_embedding",)

    @checked()
    def __init__(
        self,
        with_box_refine: bool = False,
        as_two_stage: bool = False,
        query_selection: Options | None = None,
        **parts: Any,
    ) -> None:
        facts = {
            "share_pred_layer": not with_box_refine,
            "scores_proposals": as_two_stage,
            "dense_proposals": True,
            "first_size_bias": 0.0 if as_two_stage else -2.0,
        }
        defaults = {} if with_box_refine else {"refinement": {"type": FixedAnchors}}
        kinds = DeformableEncoder, DeformableDecoder, DeformableDETRHead
        super().__init__(Wiring(*kinds, True, facts, defaults), **parts)
        self.as_two_stage, width = as_two_stage, self.embed_dims
        if as_two_stage:
            self.add_proposals(query_selection, class_agnostic=True)
            self.proposal_encoding = SineEncoding(width // 2)
            self.pos_trans_fc = with_xavier(nn.Linear(2 * width, 2 * width))
            self.pos_trans_norm = nn.LayerNorm(2 * width)
        elif query_selection is not None:
            raise wrong("model", "query_selection", query_selection, "None unless as_two_stage")
        else:
            self.query_embedding = nn.Embedding(self.num_queries, 2 * width)
            self.reference_points_fc = with_xavier(nn.Linear(width, 2))
            nn.init.zeros_(self.reference_points_fc.bias)

    def _select(self, memory: Pyramid, scored: bool) -> tuple[Tensor, Predictions | None]:
        """The best boxes and, if `scored`, the predictions of all cells, since all are trained."""
        if not scored:
            best = self.proposer.for_best(memory, self.selection, self.num_queries, scored=False)
            return best.box_logits.sigmoid(), None
        every = self.proposer.for_all(memory)
        boxes = every.box_logits.sigmoid()
        cells = self.selection(every, self.num_queries)[..., None].expand(-1, -1, 4)
        return boxes.gather(1, cells), Predictions(every.logits[None], boxes[None])

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        if not self.as_two_stage:
            table = table_of(self.query_embedding).expand(memory.images, -1, -1)
            positions, content = table.chunk(2, 2)
            points = widen(self.reference_points_fc(positions)).sigmoid()
            return Queries(content, points, positions=positions), None

        boxes, proposals = self._select(memory, scored)
        anchors = boxes.detach()
        encoded = self.pos_trans_norm(self.pos_trans_fc(self.proposal_encoding(anchors)))
        positions, content = encoded.chunk(2, 2)
        return Queries(content, anchors, positions=positions), proposals
