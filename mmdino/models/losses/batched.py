"""mmdet's losses for all layers at once: each function returns (K,) values.

For the common kinds the stock module only holds the settings, which spares its compiled ops and
its waits on the device. Any other, or one that is not plain, is called as mmdet's heads call it.
"""

from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import losses as stock
from torch import Tensor

from mmdino.models.losses.focal import FocalLoss
from mmdino.models.losses.iou_aware import IoUAwareLoss
from mmdino.models.losses.supervision import Divisor, Supervision
from mmdino.utils.boxes import overlap, to_corners
from mmdino.utils.plain import Plain
from mmdino.utils.runtime import upload

# These give one value a row or a coordinate, whatever the other rows hold.
ROWWISE = (
    stock.L1Loss,
    stock.SmoothL1Loss,
    stock.IoULoss,
    stock.DIoULoss,
    stock.CIoULoss,
    stock.EIoULoss,
    stock.SIoULoss,
)
_is_plain = Plain(stock.FocalLoss, stock.CrossEntropyLoss, stock.GIoULoss, *ROWWISE)


def _is(loss: Any, *kinds: type) -> bool:
    return type(loss) in kinds and loss.reduction == "mean" and _is_plain(loss)


def _focal(loss: Any, given: Supervision) -> Tensor:
    settings = loss.gamma, loss.alpha, 1 - loss.alpha
    return FocalLoss.apply(given.logits, given.hits, given.counted, *settings)


def _cross_entropy(loss: Any, given: Supervision, classes: int) -> Tensor:
    logits, labels = given.logits.flatten(1, 2), given.spread(given.labels, classes)
    weights = loss.class_weight
    if weights is not None:
        weights = upload(weights, logits.dtype, logits.device)
    if loss.use_sigmoid:
        wanted = (labels[..., None] == torch.arange(classes, device=labels.device)).to(logits.dtype)
        each = F.binary_cross_entropy_with_logits(
            logits, wanted, pos_weight=weights, reduction="none"
        )
    else:
        each = F.cross_entropy(logits.flatten(0, 1), labels.flatten(), weights, reduction="none")
        each = each.view_as(labels)
    if given.counted is not None:
        each = each * given.counted.view(-1, *[1] * loss.use_sigmoid)
    return each.flatten(1).sum(1)


def class_loss(loss: Any, given: Supervision, classes: int, divisor: Divisor) -> Tensor:
    if isinstance(loss, IoUAwareLoss):
        return loss(given) / divisor
    if _is(loss, stock.FocalLoss) and not loss.activated:
        return _focal(loss, given) * (loss.loss_weight / divisor)
    if _is(loss, stock.CrossEntropyLoss) and not loss.use_mask and loss.ignore_index is None:
        return _cross_entropy(loss, given, classes) * (loss.loss_weight / divisor)

    logits, labels = given.logits.flatten(1, 2), given.spread(given.labels, classes)
    if not labels.numel():
        return logits.flatten(1).sum(1)
    weights = torch.ones_like(labels[0]) if given.counted is None else given.counted.flatten()
    wanted: Any = labels
    if isinstance(loss, stock.QualityFocalLoss):
        wanted = zip(labels, given.spread(given.ious), strict=True)
    layers = zip(logits, wanted, strict=True)
    return torch.stack([loss(*pair, weights.float(), avg_factor=divisor).mean() for pair in layers])


def box_loss(loss: Any, given: Supervision, divisor: Divisor, in_pixels: bool) -> Tensor:
    """On boxes or, for the IoU kinds, on corners in pixels."""
    if in_pixels:
        found, wanted = given.matched_pixels, given.true_pixels
    else:
        found, wanted = given.matched, given.true_boxes
    if not found.numel():
        return found.flatten(1).sum(1)  # zero, but in the graph
    if _is(loss, stock.GIoULoss):
        each = given.weighted(1 - overlap(found, wanted, True, loss.eps))
        return each.sum(1) * (loss.loss_weight / divisor)
    if _is(loss, *ROWWISE):
        each = loss(found.flatten(0, 1), wanted.flatten(0, 1), reduction_override="none")
        return given.weighted(each.view(*found.shape[:2], -1)).flatten(1).sum(1) / divisor

    every = to_corners(given.boxes) * given.targets.scales if in_pixels else given.boxes
    weights = given.spread(given.weighted(torch.ones_like(wanted)))
    layers = zip(every.flatten(1, 2), given.spread(wanted), weights, strict=True)
    return torch.stack([loss(*layer, avg_factor=divisor).mean() for layer in layers])
