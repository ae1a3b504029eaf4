"""The criterion: which queries answer for which boxes, and what they pay."""

from mmdino.models.losses.criterion import SetCriterion
from mmdino.models.losses.iou_aware import AlignLoss, StableLoss
from mmdino.models.losses.supervision import Supervision
from mmdino.models.losses.terms import BoxTerm, ClassTerm, IoUTerm, LossTerm

__all__ = [
    "AlignLoss",
    "BoxTerm",
    "ClassTerm",
    "IoUTerm",
    "LossTerm",
    "SetCriterion",
    "StableLoss",
    "Supervision",
]
