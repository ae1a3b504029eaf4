"""Matching costs for all layers and images at once.

The cost objects only hold the settings. Costs are (K, B, M, Q), which SciPy reads
without a transpose.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmdet.models.task_modules.assigners import match_cost as stock
from mmengine.structures import InstanceData
from torch import Tensor

from mmdino.config.options import Amount, Share, checked
from mmdino.errors import InputError
from mmdino.records import Predictions, Targets
from mmdino.registry import TASK_UTILS
from mmdino.utils.boxes import overlap, to_corners
from mmdino.utils.runtime import upload

Cost = Callable[[Any, Predictions, Targets], Tensor]
PIECE = 1 << 19  # costs at a time on the CPU, which keeps the temporaries in its cache


def _of_true_class(scores: Tensor, targets: Targets) -> Tensor:
    """On a GPU, this gather's bounds check is all that stops a label beyond the classes."""
    layers, _, queries, _ = scores.shape
    labels = targets.labels[..., None].expand(layers, -1, -1, queries)
    return scores.transpose(2, 3).contiguous().gather(2, labels)


def _focal_of_scores(cost: Any, p: Tensor) -> Tensor:
    miss = 1 - p
    as_object = miss.pow(cost.gamma) * (p + cost.eps).log() * -cost.alpha
    return as_object.addcmul_(p.pow(cost.gamma), (miss + cost.eps).log(), value=1 - cost.alpha)


def _focal(cost: Any, predictions: Predictions, targets: Targets) -> Tensor:
    # Work on the classes or on the boxes, whichever are fewer.
    if predictions.logits.shape[3] < targets.labels.shape[1]:
        return _of_true_class(_focal_of_scores(cost, predictions.logits.sigmoid()), targets)
    return _focal_of_scores(cost, _of_true_class(predictions.logits, targets).sigmoid_())


def _softmax(cost: Any, predictions: Predictions, targets: Targets) -> Tensor:
    return -_of_true_class(predictions.logits.softmax(-1), targets)


def _planes(predicted: Tensor, true: Tensor) -> tuple[Tensor, Tensor]:
    """(4, K, B, 1, Q) and (4, 1, B, M, 1): with the coordinates last, nothing would vectorise."""
    predicted, true = (boxes.movedim(-1, 0).contiguous() for boxes in (predicted, true))
    return predicted[..., None, :], true[:, None, ..., None]


def _l1(cost: Any, predictions: Predictions, targets: Targets) -> Tensor:
    if cost.box_format == "xywh":
        predicted, true = predictions.boxes, targets.boxes
    else:
        predicted, true = to_corners(predictions.boxes), targets.corners
    return torch.sub(*_planes(predicted, true)).abs_().sum(0)


def _overlaps(predictions: Predictions, targets: Targets, generalised: bool) -> Tensor:
    pixels = to_corners(predictions.boxes) * targets.scales
    return overlap(*_planes(pixels, targets.pixels), generalised, dim=0)


def _iou(cost: Any, predictions: Predictions, targets: Targets) -> Tensor:
    return _overlaps(predictions, targets, cost.iou_mode == "giou").neg_()


@TASK_UTILS.register_module()
class StableCost:
    """Stable-DINO's class cost: the focal one, of a score that is cut if its box fits badly.

    Args:
        weight: The factor of the cost.
        alpha: The focal cost's.
        gamma: The focal cost's.
        beta: The cut is (GIoU + 1), over the image's largest, to this power.
    """

    eps = 1e-12

    @checked()
    def __init__(
        self, weight: Amount = 2.0, alpha: Share = 0.25, gamma: Amount = 2.0, beta: Amount = 0.5
    ) -> None:
        self.weight, self.alpha, self.gamma, self.beta = weight, alpha, gamma, beta

    def __call__(self, *args: Any, **kwargs: Any) -> Tensor:
        raise InputError("StableCost works only in mmdino's assigner, under one of its heads.")


def _stable(cost: StableCost, predictions: Predictions, targets: Targets) -> Tensor:
    fits = _overlaps(predictions, targets, generalised=True).add_(1).clamp_(min=0)
    if not fits.numel():
        return fits
    fits *= upload(targets.real[..., None], torch.bool, fits.device)
    fits /= fits.amax((2, 3), keepdim=True).clamp_(min=cost.eps)
    scores = _of_true_class(predictions.logits, targets).sigmoid_()
    return _focal_of_scores(cost, scores * fits.pow_(cost.beta))


def batched_form(cost: Any) -> Cost | None:
    """None for any other kind. That includes subclasses, which may compute something else."""
    kind = type(cost)
    if kind is stock.FocalLossCost and not cost.binary_input:
        return _focal
    if kind is stock.IoUCost and cost.iou_mode in ("iou", "giou"):
        return _iou
    return {stock.ClassificationCost: _softmax, stock.BBoxL1Cost: _l1, StableCost: _stable}.get(
        kind
    )


def _one_by_one(cost: Any, predictions: Predictions, targets: Targets) -> Tensor:
    """Any registered cost, called as mmdet's heads call it."""
    layers, images, queries, _ = predictions.boxes.shape
    pixels = to_corners(predictions.boxes) * targets.scales
    costs = pixels.new_zeros(layers, images, targets.labels.shape[1], queries)
    for image, (count, size) in enumerate(zip(targets.counts, targets.sizes, strict=True)):
        truth, meta = InstanceData(), {"img_shape": size}
        if targets.samples:
            sample = targets.samples[image]
            truth, meta = sample.gt_instances.new(), sample.metainfo
        truth.bboxes, truth.labels = targets.pixels[image, :count], targets.labels[image, :count]
        for layer in range(layers if count else 0):
            found = InstanceData(
                scores=predictions.logits[layer, image], bboxes=pixels[layer, image]
            )
            matrix = cost(pred_instances=found, gt_instances=truth, img_meta=meta)
            costs[layer, image, :count] = matrix.T
    return costs


def total_cost(costs: list[Any], predictions: Predictions, targets: Targets) -> Tensor:
    layers, images, queries, _ = predictions.boxes.shape
    total = predictions.boxes.new_zeros(layers, images, targets.labels.shape[1], queries)
    step = max(1, PIECE // max(1, total[0].numel())) if total.is_cpu else layers
    for piece, *parts in zip(*(x.split(step) for x in (total, *predictions)), strict=True):
        for cost in costs:
            if form := batched_form(cost):
                piece.add_(form(cost, Predictions(*parts), targets), alpha=cost.weight)
            else:
                piece.add_(_one_by_one(cost, Predictions(*parts), targets))
    return total
