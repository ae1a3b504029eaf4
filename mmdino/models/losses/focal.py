"""The sigmoid focal loss, summed for each layer."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdino.ops.first_order import first_order_only

IGNORED = -1e4  # so low a logit costs nothing as background, and has no slope
NO_SECOND_DERIVATIVE = "The batched focal loss has no second derivative."


def _as_background(
    logits: Tensor, gamma: float, weight: float, fixed_focus: bool = False
) -> tuple[Tensor, Tensor]:
    """Each row's sum of weight * p^gamma * -log(1 - p), and its slopes. `logits` is used up."""
    losses = F.softplus(logits)
    p = logits.sigmoid_()
    focus = p.pow(gamma).mul_(weight)
    totals = losses.mul_(focus).sum(1)
    return totals, focus.mul_(p) if fixed_focus else losses.mul_(gamma).lerp_(focus, p)


class FocalLoss(torch.autograd.Function):
    """The slopes come from the forward pass's own terms, in a third of autograd's passes."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        hits: Tensor,
        counted: Tensor | None,
        gamma: float,
        object_weight: float,
        background_weight: float,
        fixed_focus: bool = False,
    ) -> Tensor:
        """(K, B, Q, C) logits, (K, T) true places in B * Q * C, and the (B, Q) queries in use.

        With `fixed_focus`, the background's p^gamma is a weight with no gradient.
        """
        others = logits.clone(memory_format=torch.contiguous_format)
        if counted is not None:
            others.masked_fill_(~counted[..., None], IGNORED)
        others = others.flatten(1)
        objects, object_slopes = _as_background(others.gather(1, hits).neg_(), gamma, object_weight)
        background, slopes = _as_background(
            others.scatter_(1, hits, IGNORED), gamma, background_weight, fixed_focus
        )
        slopes = slopes.scatter_(1, hits, object_slopes.neg_()).view(logits.shape)
        totals = objects + background
        ctx.save_for_backward(slopes, totals)
        return totals

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        slopes, totals = ctx.saved_tensors
        gradient = first_order_only(slopes * grad.view(-1, 1, 1, 1), [totals], NO_SECOND_DERIVATIVE)
        return gradient, *[None] * (len(ctx.needs_input_grad) - 1)
