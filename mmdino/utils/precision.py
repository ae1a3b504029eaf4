"""Where bfloat16 pays, and when oneDNN's fused operators can run."""

from functools import cache
from typing import Literal, get_args

import torch
from torch import Tensor

from mmdino.compat.torch_ops import cpu_multiplies_bfloat16, onednn_takes_bfloat16
from mmdino.errors import InputError
from mmdino.utils.runtime import is_cpu_autocast, is_cpu_bfloat16, is_eager_cpu

Precision = Literal["float32", "bfloat16"]


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether it has the arithmetic. Emulated, bfloat16 is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and onednn_takes_bfloat16() and cpu_multiplies_bfloat16()


def usable_precision(wanted: str, device: torch.device) -> tuple[Precision, str | None]:
    """The precision to run in and, if it is not the wanted one, a sentence that says why."""
    if wanted not in get_args(Precision):
        raise InputError(f"precision is {wanted!r}, but must be 'float32' or 'bfloat16'.")
    if wanted == "float32":
        return "float32", None
    if has_bfloat16(device):
        return "bfloat16", None
    name = "CPU" if device.type == "cpu" else "GPU"
    return "float32", f"This {name} has no bfloat16 arithmetic, so the model runs in float32."


def has_fused_ops(x: Tensor, weight: Tensor, bias: Tensor | None) -> bool:
    """oneDNN's fused ops, which torch's own compiler calls, have no gradient and no autocast."""
    if not (is_eager_cpu(x) and torch.backends.mkldnn.is_available()):
        return False
    if x.requires_grad or weight.requires_grad or (bias is not None and bias.requires_grad):
        return False
    if is_cpu_autocast():
        is_ready = x.dtype == torch.bfloat16 and is_cpu_bfloat16() and onednn_takes_bfloat16()
    else:
        is_ready = x.dtype == torch.float32
    return is_ready and weight.dtype == x.dtype and bool(torch.backends.mkldnn.enabled)
