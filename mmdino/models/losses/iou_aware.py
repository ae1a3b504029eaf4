"""Class losses that teach a score to say how well its box fits."""

from typing import Annotated, Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.config.options import Amount, Bounds, Share, checked
from mmdino.errors import InputError
from mmdino.models.losses.focal import FocalLoss
from mmdino.models.losses.supervision import Supervision
from mmdino.registry import MODELS

LEAST_QUALITY = 0.01


class IoUAwareLoss(nn.Module):
    """Subclasses say what a matched class pays. All others pay a focal loss as background."""

    use_sigmoid = True
    background_weight: float
    loss_weight: float
    fixed_focus = False  # whether the background's focal factor is a weight with no gradient

    def __init__(self, gamma: float) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, given: Supervision, *args: Any, **kwargs: Any) -> Tensor:
        """The (K,) sums of each layer. The other arguments are those of a stock head's call."""
        if not isinstance(given, Supervision):
            name = type(self).__name__
            raise InputError(f"{name} needs boxes, which only mmdino's heads give it.")
        return self.total(given)

    def pair_weights(self, given: Supervision) -> Tensor | None:
        """(K, T): how much each pair counts in the box losses. None if all count fully."""
        return None

    def scale(self, given: Supervision) -> float:
        return self.loss_weight

    def of_pairs(self, given: Supervision) -> Tensor:
        raise NotImplementedError

    def total(self, given: Supervision) -> Tensor:
        settings = self.gamma, 0.0, self.background_weight, self.fixed_focus
        background = FocalLoss.apply(given.logits, given.hits, given.counted, *settings)
        return (background + self.of_pairs(given).sum(1)) * self.scale(given)


@MODELS.register_module()
class AlignLoss(IoUAwareLoss):
    """Align-DETR's (arXiv 2304.07527): the target is score^alpha * IoU^(1 - alpha).

    Args:
        alpha: The score's share of the target.
        gamma: The focal exponent of the background.
        tau: Where a box has several matches, the r-th best counts exp(-r / tau).
        loss_weight: The factor of the whole.
    """

    background_weight = 1.0

    @checked(use_sigmoid=Literal[True])
    def __init__(
        self,
        alpha: Share = 0.25,
        gamma: Amount = 2.0,
        tau: Annotated[float, Bounds(1e-3)] = 1.5,
        loss_weight: Amount = 1.0,
    ) -> None:
        super().__init__(gamma)
        self.alpha, self.tau, self.loss_weight = alpha, tau, loss_weight

    def _quality(self, given: Supervision) -> Tensor:
        scores = given.hit_logits.detach().sigmoid()
        return (scores.pow(self.alpha) * given.ious.pow(1 - self.alpha)).clamp(min=LEAST_QUALITY)

    def pair_weights(self, given: Supervision) -> Tensor | None:
        return (given.ranks(self._quality(given)) / -self.tau).exp()

    def of_pairs(self, given: Supervision) -> Tensor:
        wanted = given.weighted(self._quality(given))
        return F.binary_cross_entropy_with_logits(given.hit_logits, wanted, reduction="none")


@MODELS.register_module()
class StableLoss(IoUAwareLoss):
    """Stable-DINO's (arXiv 2304.04742): the target is IoU squared, over the image's largest.

    Args:
        alpha: The weight of the matched classes; the background's is 1 - alpha.
        gamma: The focal exponent.
        loss_weight: The factor for matching queries.
        denoising_loss_weight: The factor for denoising queries.
    """

    @checked(use_sigmoid=Literal[True])
    def __init__(
        self,
        alpha: Share = 0.25,
        gamma: Amount = 2.0,
        loss_weight: Amount = 6.0,
        denoising_loss_weight: Amount = 1.0,
    ) -> None:
        super().__init__(gamma)
        self.alpha, self.background_weight = alpha, 1 - alpha
        self.loss_weight, self.denoising_loss_weight = loss_weight, denoising_loss_weight

    def scale(self, given: Supervision) -> float:
        return self.denoising_loss_weight if given.noised else self.loss_weight

    def of_pairs(self, given: Supervision) -> Tensor:
        fits, logits = given.ious.square(), given.hit_logits
        best = fits.new_full(given.logits.shape[:2], torch.finfo(fits.dtype).tiny)
        wanted = fits / best.scatter_reduce(1, given.images, fits, "amax").gather(1, given.images)
        losses = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
        return losses * (wanted - logits.sigmoid()).abs().pow(self.gamma) * self.alpha


@MODELS.register_module()
class VarifocalLoss(IoUAwareLoss):
    """RT-DETR's and D-FINE's: a matched class has its IoU as its target and as its weight.

    Unlike in mmdet's loss of this name, no gradient flows through the weights.

    Args:
        alpha: The weight of the background.
        gamma: The focal exponent of the background.
        loss_weight: The factor of the whole.
    """

    fixed_focus = True

    @checked(use_sigmoid=Literal[True])
    def __init__(
        self, alpha: Amount = 0.75, gamma: Amount = 2.0, loss_weight: Amount = 1.0
    ) -> None:
        super().__init__(gamma)
        self.background_weight, self.loss_weight = alpha, loss_weight

    def of_pairs(self, given: Supervision) -> Tensor:
        fits = given.ious
        return F.binary_cross_entropy_with_logits(given.hit_logits, fits, fits, reduction="none")


@MODELS.register_module()
class MatchabilityAwareLoss(IoUAwareLoss):
    """DEIM's (arXiv 2412.04234): the target is IoU^gamma, and a poor match counts fully too.

    Args:
        gamma: The exponent of the target, and the focal exponent of the background.
        loss_weight: The factor of the whole.
    """

    background_weight, fixed_focus = 1.0, True

    @checked(use_sigmoid=Literal[True])
    def __init__(self, gamma: Amount = 1.5, loss_weight: Amount = 1.0) -> None:
        super().__init__(gamma)
        self.loss_weight = loss_weight

    def of_pairs(self, given: Supervision) -> Tensor:
        wanted = given.ious.pow(self.gamma)
        return F.binary_cross_entropy_with_logits(given.hit_logits, wanted, reduction="none")
