"""What the detectors share whose encoder proposes the queries' anchors."""

from functools import partial

from torch import Tensor, nn

from mmdino.config.options import Options
from mmdino.config.slots import Slot
from mmdino.models.detectors.base import SetDetector
from mmdino.models.heads import DINOHead
from mmdino.models.layers import TopKSelection
from mmdino.models.layers.feed_forward import is_rowwise, with_xavier
from mmdino.models.layers.linear import Linear
from mmdino.models.layers.proposals import Proposer

PROPOSAL_BRANCH = -1  # of the head


class TwoStageDetector(SetDetector):
    """A subclass calls `add_proposals` if it is to have them, and then uses `proposer`."""

    bbox_head: DINOHead

    def add_proposals(self, selection: Options | None, class_agnostic: bool = False) -> None:
        """`selection` is the config of the part that chooses among the proposals."""
        self.memory_trans_fc = with_xavier(Linear(self.embed_dims, self.embed_dims))
        self.memory_trans_norm = nn.LayerNorm(self.embed_dims)
        slot = Slot(TopKSelection, defaults={"class_agnostic": class_agnostic})
        facts = {"embed_dims": self.embed_dims, "num_classes": self.bbox_head.num_classes}
        self.selection = slot.build(selection, "model.query_selection", **facts)

    def _project(self, tokens: Tensor) -> Tensor:
        return self.memory_trans_norm(self.memory_trans_fc(tokens))

    @property
    def proposer(self) -> Proposer:
        head, projection = self.bbox_head, (self.memory_trans_fc, self.memory_trans_norm)
        classify, regress = (partial(f, PROPOSAL_BRANCH) for f in (head.classify, head.regress))
        by_row = isinstance(head, DINOHead) and head.is_rowwise(PROPOSAL_BRANCH)
        return Proposer(self._project, classify, regress, by_row and is_rowwise(*projection))
