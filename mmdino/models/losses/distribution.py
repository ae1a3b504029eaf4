"""D-FINE's losses of the distributions of edges, and its criterion."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor

from mmdino.config.options import Amount, Bounds, checked
from mmdino.config.slots import ListSlot, Slot
from mmdino.models.layers.distribution import EdgeBins
from mmdino.models.losses.criterion import TERM, SetCriterion
from mmdino.models.losses.supervision import Supervision
from mmdino.models.losses.terms import BoxTerm, ClassTerm, IoUTerm, LossTerm
from mmdino.models.matching.union import COARSE, UNION, UnionMatching, coarse_output
from mmdino.records import BIN_LOGITS, COARSE_BOXES, Predictions
from mmdino.registry import MODELS, TASK_UTILS


@MODELS.register_module()
class FineGrainedTerm(LossTerm):
    """FGL: the cross-entropy of each matched edge with the bins around the truth, times the IoU.

    Args:
        reg_max: See EdgeBins. The detector supplies this and the next two.
        reg_scale: See EdgeBins.
        reg_range: See EdgeBins.
        loss_weight: The factor of the whole.
        pairing: Which of the matching policy's pairings it is given.
    """

    name = "loss_fgl"

    @checked()
    def __init__(
        self,
        reg_max: int,
        reg_scale: float,
        reg_range: float,
        loss_weight: Amount = 0.15,
        pairing: str = UNION,
    ) -> None:
        super().__init__()
        self.bins = EdgeBins(reg_max, reg_scale, reg_range)
        self.loss_weight, self.pairing = loss_weight, pairing

    def forward(self, given: Supervision) -> Tensor | None:
        if BIN_LOGITS not in given.extras:
            return None
        reference = given.of_pairs(given.extras[COARSE_BOXES].detach())
        wanted = self.bins.shares(given.true_boxes, reference)
        logits = given.of_pairs(given.extras[BIN_LOGITS]).view_as(wanted)
        each = (logits.log_softmax(-1) * wanted).sum((2, 3)) * given.weighted(given.ious)
        return each.sum(1) * (-self.loss_weight / given.box_divisor)


@MODELS.register_module()
class DistillationTerm(LossTerm):
    """DDF: every earlier layer learns the last one's distributions.

    A matched query counts by its IoU, and any other by the last layer's best score. The means of
    the two sets are mixed by the square roots of their sizes among the matching queries.

    Args:
        temperature: Of the softmax.
        loss_weight: The factor of the whole.
        pairing: Which of the matching policy's pairings it is given.
    """

    name, layers = "loss_ddf", slice(-1)

    @checked()
    def __init__(
        self,
        temperature: Annotated[float, Bounds(1e-3)] = 5.0,
        loss_weight: Amount = 1.5,
        pairing: str = UNION,
    ) -> None:
        super().__init__()
        self.temperature, self.loss_weight, self.pairing = temperature, loss_weight, pairing

    def forward(self, given: Supervision) -> Tensor | None:
        if BIN_LOGITS not in given.extras:
            return None
        logits = given.extras[BIN_LOGITS].flatten(1, 2).unflatten(2, (4, -1))
        logs = (logits / self.temperature).log_softmax(-1)
        teacher = logs[-1].detach()
        gaps = ((teacher - logs[:-1]) * teacher.exp()).sum((2, 3))  # (K - 1, B * Q)
        with torch.no_grad():
            sets = _two_sets(given)
            mix = _two_sets(given.matching or given).sum(2, keepdim=True).sqrt()
            shares = mix / mix.sum(0).clamp(min=1) / sets.sum(2, keepdim=True).clamp(min=1)
            matched, others = sets * shares
            scores = given.logits[-1].amax(-1).sigmoid().flatten()
            weights = matched * given.spread(given.ious) + others * scores
        return (gaps * weights[:-1]).sum(1) * (self.loss_weight * self.temperature**2 / 4)


def _two_sets(given: Supervision) -> Tensor:
    """(2, K, B * Q): 1 for the queries that have a box, and then 1 for the background."""
    matched = given.spread(given.weighted(given.boxes.new_ones(given.rows.shape)))
    others = 1 - matched if given.counted is None else given.counted.flatten() * (1 - matched)
    return torch.stack([matched, others])


@MODELS.register_module()
class DFINECriterion(SetCriterion):
    """Classes learn from each output's own matching, and boxes from the union of all matchings.

    It takes SetCriterion's arguments. The coarse output's losses have the prefix `pre_`.
    """

    slots: ClassVar[dict[str, Any]] = SetCriterion.slots | {
        "matching": Slot(UnionMatching, key="matching", base=object, registry=TASK_UTILS),
        "terms": ListSlot(
            "terms",
            TERM,
            [
                {"type": ClassTerm},
                {"type": BoxTerm, "pairing": UNION},
                {"type": IoUTerm, "pairing": UNION},
                {"type": FineGrainedTerm},
                {"type": DistillationTerm},
            ],
        ),
    }

    def denoised(
        self, layers: Predictions, prefixes: list[str]
    ) -> Iterator[tuple[Predictions, list[str]]]:
        yield layers, prefixes
        yield coarse_output(layers), [COARSE]
