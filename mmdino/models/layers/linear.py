"""Linear layers for long runs of tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.compat.torch_ops import fused_pointwise, reshaped
from mmdino.utils.fixed_weights import kept
from mmdino.utils.plain import ORDINARY_TENSORS
from mmdino.utils.precision import has_fused_ops
from mmdino.utils.runtime import is_cpu_autocast, is_eager_cpu, lowered

# With fewer rows, or with no gradient fewer multiplications, oneDNN's set-up outweighs its gain.
LEAST_ROWS, LEAST_WORK = 512, 1 << 23


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, relu: bool = False) -> Tensor:
    """On the CPU, a 1x1 convolution: oneDNN runs those, and beats MKL's product on AMD."""
    if is_eager_cpu(x) and type(weight) in ORDINARY_TENSORS and _is_long(x, weight):
        x, weight = lowered(x), lowered(weight)
        if not torch.is_grad_enabled():
            weight, bias = weight.detach(), None if bias is None else bias.detach()
        if has_fused_ops(x, weight, bias):
            return _as_rows(fused_pointwise(_as_pixels(x), weight, bias, relu), x)
        # In bfloat16 a product is oneDNN's too, and its gradient is the quicker.
        if x.dtype == torch.float32 and not is_cpu_autocast():
            result = _as_rows(F.conv2d(_as_pixels(x), weight[..., None, None], bias), x)
            return result.relu_() if relu else result
    result = F.linear(x, weight, bias)
    return result.relu_() if relu else result


def _is_long(x: Tensor, weight: Tensor) -> bool:
    if x.numel() >= LEAST_ROWS * x.shape[-1]:
        return True
    return not torch.is_grad_enabled() and x.numel() * weight.shape[0] >= LEAST_WORK


def _as_pixels(x: Tensor) -> Tensor:
    return x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)


def _as_rows(pixels: Tensor, like: Tensor) -> Tensor:
    return reshaped(pixels.permute(0, 2, 3, 1), (*like.shape[:-1], pixels.shape[1]))


class Linear(nn.Linear):
    @kept
    def matrix(self) -> Tensor:
        """The weight, in the pass's type."""
        return lowered(self.weight) if type(self.weight) in ORDINARY_TENSORS else self.weight

    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.matrix(), self.bias)
