"""The criterion: which queries answer for which boxes, and what they pay."""

from mmdino.models.losses.criterion import SetCriterion
from mmdino.models.losses.distribution import DFINECriterion, DistillationTerm, FineGrainedTerm
from mmdino.models.losses.iou_aware import (
    AlignLoss,
    MatchabilityAwareLoss,
    StableLoss,
    VarifocalLoss,
)
from mmdino.models.losses.supervision import Supervision
from mmdino.models.losses.terms import BoxTerm, ClassTerm, IoUTerm, LossTerm

__all__ = [
    "AlignLoss",
    "BoxTerm",
    "ClassTerm",
    "DFINECriterion",
    "DistillationTerm",
    "FineGrainedTerm",
    "IoUTerm",
    "LossTerm",
    "MatchabilityAwareLoss",
    "SetCriterion",
    "StableLoss",
    "Supervision",
    "VarifocalLoss",
]
