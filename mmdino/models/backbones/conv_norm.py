"""A convolution, a norm and an activation, as one operator once the norm's statistics are fixed.

As for the ResNets, the folding is redone in every pass, unless the weights are fixed.
"""

from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from torch import Tensor, nn

from mmdino.compat.torch_ops import fused_activation
from mmdino.config.options import Options
from mmdino.models.backbones.convolution import (
    Activation,
    activate,
    activated,
    can_fuse,
    convolved,
    laid_out,
)
from mmdino.utils.fixed_weights import kept
from mmdino.utils.plain import Plain
from mmdino.utils.runtime import is_exporting, lowered

BATCH_NORMS = nn.BatchNorm2d, nn.SyncBatchNorm
NO_BOUND = torch.finfo(torch.float32).max


class LearnedAffine(nn.Module):
    """One learned scale and bias for a whole map."""

    def __init__(self) -> None:
        super().__init__()
        self.scale, self.bias = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.scale.to(x.dtype)).add_(self.bias.to(x.dtype))


class ConvNorm(nn.Module):
    """(B, inputs, height, width) -> (B, outputs, height / stride, width / stride).

    Args:
        inputs: Channels.
        outputs: Channels.
        kernel: The side of the convolution, which has no bias. An even one is not padded.
        stride: The convolution's.
        groups: The convolution's.
        activation: After the norm.
        affine: Whether a learned scale and bias follow the activation.
        norm_cfg: mmcv's description of the norm; by default a batch norm.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int = 1,
        stride: int = 1,
        groups: int = 1,
        activation: Activation | None = None,
        affine: bool = False,
        norm_cfg: Options | None = None,
    ) -> None:
        super().__init__()
        padding = (kernel - 1) // 2
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
        self.bn: Any = build_norm_layer(dict(norm_cfg or {"type": "BN"}), outputs)[1]
        self.lab: Any = LearnedAffine() if affine and activation else None
        self.activation = activation

    def extra_repr(self) -> str:
        return f"activation={self.activation}"

    @kept
    def has_plain_conv(self) -> bool:
        return type(self.conv) is nn.Conv2d and is_plain(self.conv) and self.conv.bias is None

    def kernel(self) -> Tensor:
        """The convolution's weight, whose gradient then has its strides, as DDP asks."""
        return self.conv.weight.flatten(1).view_as(self.conv.weight)

    @kept
    def can_fold(self) -> bool:
        conv, norm = self.conv, self.bn
        return (
            type(norm) in BATCH_NORMS
            and not norm.training
            and self.has_plain_conv()
            and is_plain(norm, self.lab)
            and norm.affine
            and norm.running_var is not None
            and norm.weight.dtype == conv.weight.dtype  # half models may keep float32 norms
        )

    def folded(self) -> tuple[Tensor, Tensor]:
        """The weight and bias of one convolution that gives the norm's output."""
        norm = self.bn
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt_()
        bias = norm.bias.addcmul(norm.running_mean, scale, value=-1)
        return self.kernel() * scale.view(-1, 1, 1, 1), bias

    @kept
    def _prepared(self) -> tuple[Tensor, Tensor, list[float] | None]:
        """`folded`, and the bounds that stand for the ReLU and the learned affine, if they can.

        scale * relu(y) + bias is scale * y + bias, bounded on one side by the bias.
        """
        (weight, bias), bounds = self.folded(), None
        is_bounded = self.lab is not None and self.activation == "ReLU"
        probe = lowered(weight[:0])
        if is_bounded and not torch.is_grad_enabled() and can_fuse(probe, probe, bias, self.conv):
            scale, bound = self.lab.scale.item(), self.lab.bias.item()
            if abs(bound) < NO_BOUND:  # oneDNN refuses the bounds of a model that has diverged
                weight, bias = weight.mul_(scale), bias.mul_(scale).add_(bound)
                bounds = [bound, NO_BOUND] if scale >= 0 else [-NO_BOUND, bound]
        return laid_out(weight), bias, bounds

    def forward(self, x: Tensor) -> Tensor:
        # An exporter folds a norm itself, and takes long over each operator that it traces.
        if is_exporting() or not self.has_plain_conv():
            return self.normalise(self.conv(x))
        if not self.can_fold():
            return self.normalise(convolved(x, self.kernel(), None, self.conv))
        weight, bias, bounds = self._prepared()
        if bounds is not None:
            return fused_activation(self.conv, lowered(x), weight, bias, "hardtanh", bounds)
        x = activated(x, weight, bias, self.conv, self.activation)
        return x if self.lab is None else self.lab(x)

    def normalise(self, x: Tensor) -> Tensor:
        """All that follows the convolution."""
        return self.finish(self.bn(x), is_ours=is_plain(self.bn))

    def finish(self, x: Tensor, is_ours: bool = True) -> Tensor:
        x = activate(x, self.activation, is_ours)
        return x if self.lab is None else self.lab(x)


is_plain = Plain(ConvNorm, nn.Conv2d, *BATCH_NORMS, LearnedAffine)
