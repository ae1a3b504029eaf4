"""Linear layers for long runs of tokens."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.compat.torch_ops import reshaped
from mmdino.utils.plain import ORDINARY_TENSORS
from mmdino.utils.runtime import is_eager_cpu

LEAST_ROWS = 512  # below this, oneDNN's set-up outweighs its gain


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """On the CPU, a 1x1 convolution: oneDNN runs those, and beats MKL's product on AMD."""
    if not is_eager_cpu(x) or x.numel() < LEAST_ROWS * x.shape[-1] or x.dtype != torch.float32:
        return F.linear(x, weight, bias)
    if type(weight) not in ORDINARY_TENSORS:
        return F.linear(x, weight, bias)
    pixels = x.reshape(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    result = F.conv2d(pixels, weight[..., None, None], bias)
    return reshaped(result.permute(0, 2, 3, 1), (*x.shape[:-1], len(weight)))


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)
