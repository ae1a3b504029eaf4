"""The sigmoid focal loss, which mmdet's `FocalLoss` asks of mmcv on a GPU."""

from importlib import import_module

import torch
from torch import Tensor
from torch.nn.functional import softplus

from mmdino.compat.mmcv_ext import vision


def _is_target(logits: Tensor, labels: Tensor) -> Tensor:
    """(N, C). The label C, which is background, has no column."""
    return labels[:, None] == torch.arange(logits.shape[1], device=logits.device)


def _weighted(rows: Tensor, labels: Tensor, weight: Tensor) -> Tensor:
    if not weight.numel():
        return rows
    if ((labels < 0) | (labels >= len(weight))).any():  # mmcv reads past the end of `weight`
        raise ValueError("The focal loss has a weight for each class, and none for background.")
    return rows * weight[labels, None]


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """`logits` and `output` are (N, C), `labels` is (N,), and `weight` is (C,) or empty."""
    vision.kernels(logits.device.type)
    logits = logits.to(vision.working_type(logits))
    targets = _is_target(logits, labels).to(logits.dtype)
    losses = import_module("torchvision.ops").sigmoid_focal_loss(logits, targets, alpha, gamma)
    output.copy_(_weighted(losses, labels, weight))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, weight: Tensor, grad_logits: Tensor, gamma: float, alpha: float
) -> None:
    """The derivative in closed form, since autograd would repeat the forward pass."""
    logits = logits.to(vision.working_type(logits))
    is_target = _is_target(logits, labels)
    # With e the logit of the wrong answer, the loss is sigmoid(e) ** gamma * softplus(e).
    error = torch.where(is_target, -logits, logits)
    wrong = error.sigmoid()
    slopes = wrong**gamma * (gamma * (1 - wrong) * softplus(error) + wrong)
    slopes = torch.where(is_target, -alpha * slopes, (1 - alpha) * slopes)
    grad_logits.copy_(_weighted(slopes, labels, weight))
