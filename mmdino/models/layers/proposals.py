"""Query selection: the encoder's most confident cells become anchors."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.config.options import checked
from mmdino.models.layers.pyramid import Pyramid
from mmdino.registry import MODELS
from mmdino.utils.plain import Plain
from mmdino.utils.ranking import top_k

FINEST_SIZE = 0.05  # of a cell's proposal; it doubles with each level
# A proposal with a number within 0.01 of 0 or 1 is invalid. The outer centres of 50 cells lie right
# on that line, and the millionth keeps them invalid where a runtime rounds division another way.
MARGIN = 0.01 + 1e-6


class Candidates(NamedTuple):
    """Invalid and padded cells compete too, as in trained models.

    One last row stands for all of those, with a zero feature and a box at infinity.
    """

    tokens: Tensor  # (N + 1, E)
    box_logits: Tensor  # (N + 1, 4)
    rows: Tensor  # (B, S): the row of each cell of the padded batch

    @classmethod
    def of(cls, memory: Pyramid) -> "Candidates":
        blank = memory.tokens.shape[0]
        sizes = (FINEST_SIZE * 2.0**memory.levels)[:, None].expand(-1, 2)
        boxes = torch.cat([memory.centres, sizes], 1)
        valid = ((boxes > MARGIN) & (boxes < 1 - MARGIN)).all(1)
        return cls(
            torch.cat([memory.tokens, memory.tokens.new_zeros(1, memory.tokens.shape[1])]),
            F.pad(boxes.logit(), (0, 0, 0, 1), value=torch.inf),
            memory.pad(torch.arange(blank, device=valid.device).where(valid, blank), fill=blank),
        )

    def tokens_at(self, rows: Tensor) -> Tensor:
        return self.tokens.index_select(0, rows.flatten()).unflatten(0, rows.shape)


class Proposals(NamedTuple):
    """What the encoder predicts for some cells of each image."""

    features: Tensor  # (B, S, E)
    logits: Tensor  # (B, S, C)
    box_logits: Tensor  # (B, S, 4): the boxes before the sigmoid

    def at(self, cells: Tensor) -> "Proposals":
        return Proposals(*(x.gather(1, cells[..., None].expand(-1, -1, x.shape[2])) for x in self))


@MODELS.register_module()
class TopKSelection(nn.Module):
    """Chooses the cells with the highest scores.

    Args:
        class_agnostic: Score a cell by the first logit alone, as Deformable DETR does, and not by
            its best class.
    """

    @checked()
    def __init__(self, class_agnostic: bool = False) -> None:
        super().__init__()
        self.class_agnostic = class_agnostic

    def scores(self, logits: Tensor) -> Tensor:
        """(..., C) -> (...)."""
        return logits[..., 0] if self.class_agnostic else logits.amax(-1)

    def forward(self, proposals: Proposals, count: int) -> Tensor:
        """The proposals of all cells -> (B, Q) cells, the best first. Q is at most `count`."""
        return _best(self.scores(proposals.logits), count)


_is_plain = Plain(TopKSelection)


def _best(scores: Tensor, count: int) -> Tensor:
    return top_k(scores, count)[1]


class Proposer(NamedTuple):
    """The functions that turn a cell's token into its proposal."""

    project: Callable[[Tensor], Tensor]
    classify: Callable[[Tensor], Tensor]
    regress: Callable[[Tensor], Tensor]
    is_rowwise: bool  # whether they give the same for a row, whichever others they are given

    def _propose(self, cells: Candidates, rows: Tensor, scored: bool = True) -> Proposals:
        features = self.project(cells.tokens_at(rows))
        boxes = cells.box_logits[rows] + self.regress(features)
        return Proposals(features, self.classify(features) if scored else features[..., :0], boxes)

    def for_all(self, memory: Pyramid) -> Proposals:
        cells = Candidates.of(memory)
        return self._propose(cells, cells.rows)

    def for_best(
        self, memory: Pyramid, selection: nn.Module, count: int, scored: bool
    ) -> Proposals:
        """Unless `scored`, the result may have no logits."""
        if not (self.is_rowwise and isinstance(selection, TopKSelection) and _is_plain(selection)):
            every = self.for_all(memory)
            return every.at(selection(every, count))
        # Only the chosen rows are trained, so they go through again and the rest keep no graph.
        cells = Candidates.of(memory)
        with torch.no_grad():
            scores = selection.scores(self.classify(self.project(cells.tokens)))
        return self._propose(cells, cells.rows.gather(1, _best(scores[cells.rows], count)), scored)
