"""The terms of a criterion. Each is computed for several layers at once."""

from collections.abc import Callable

from torch import Tensor, nn

from mmdino.config.options import Count, checked
from mmdino.models.losses.batched import box_loss, class_loss
from mmdino.models.losses.iou_aware import IoUAwareLoss
from mmdino.models.losses.supervision import Supervision
from mmdino.models.matching.policy import OWN
from mmdino.registry import MODELS

LossOf = Callable[[str], nn.Module]


class LossTerm(nn.Module):
    """A subclass sets `name` and defines `forward`.

    Attributes:
        name: As it is logged, after the prefix of a layer. It must start with "loss_".
        pairing: Which of the matching policy's pairings it is given.
        layers: Which of the K layers that it is given it has a value for.
    """

    name: str
    pairing = OWN
    layers = slice(None)

    def weigh(self, given: Supervision) -> Tensor | None:
        """(K, T): how much each pair counts in all terms, where a box has several matches."""
        return None

    def forward(self, given: Supervision) -> Tensor | None:
        """The (K,) loss of each layer, or None if this term does not apply to these outputs."""
        raise NotImplementedError


class _HeadsTerm(LossTerm):
    """Applies the loss module that the head has under this term's name, as mmdet's heads do.

    Args:
        head_loss: Gives the head's loss of a name. The head supplies this and the next.
        num_classes: Not counting the background.
        pairing: Which of the matching policy's pairings it is given; by default, its class's.
    """

    @checked()
    def __init__(self, head_loss: LossOf, num_classes: Count, pairing: str | None = None) -> None:
        super().__init__()
        self.head_loss, self.num_classes = head_loss, num_classes
        self.pairing = pairing or self.pairing

    @property
    def loss(self) -> nn.Module:
        return self.head_loss(self.name)


@MODELS.register_module()
class ClassTerm(_HeadsTerm):
    """`bbox_head.loss_cls` of all queries. Those with no box are background."""

    name = "loss_cls"

    def weigh(self, given: Supervision) -> Tensor | None:
        return self.loss.pair_weights(given) if isinstance(self.loss, IoUAwareLoss) else None

    def forward(self, given: Supervision) -> Tensor:
        return class_loss(self.loss, given, self.num_classes, given.class_divisor)


@MODELS.register_module()
class BoxTerm(_HeadsTerm):
    """`bbox_head.loss_bbox` of the matched boxes, from 0 to 1."""

    name = "loss_bbox"

    def forward(self, given: Supervision) -> Tensor:
        return box_loss(self.loss, given, given.box_divisor, in_pixels=False)


@MODELS.register_module()
class IoUTerm(_HeadsTerm):
    """`bbox_head.loss_iou` of the matched corners, in pixels."""

    name = "loss_iou"

    def forward(self, given: Supervision) -> Tensor:
        return box_loss(self.loss, given, given.box_divisor, in_pixels=True)
