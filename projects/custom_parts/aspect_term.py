"""A loss term for the shape of a box, beside mmdet's three."""

from torch import Tensor

from mmdino.models.losses import LossTerm, Supervision
from mmdino.registry import MODELS


def _log_aspect(boxes: Tensor) -> Tensor:
    width, height = boxes[..., 2:].clamp(min=1e-4).log().unbind(-1)
    return width - height


@MODELS.register_module()
class AspectTerm(LossTerm):
    """The error in the logarithm of width over height, for matched and denoising queries.

    Args:
        weight: The factor of the loss.
    """

    name = "loss_aspect"

    def __init__(self, weight: float = 1.0) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, given: Supervision) -> Tensor:
        """`matched` and `true_boxes` are (layers, pairs, 4). The result has one value a layer."""
        errors = (_log_aspect(given.matched) - _log_aspect(given.true_boxes)).abs()
        return self.weight * given.weighted(errors).sum(1) / given.box_divisor
