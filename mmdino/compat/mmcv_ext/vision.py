"""torchvision's kernels, loaded when the first is needed."""

from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from mmdino.compat.mmcv_ext.refusal import MissingOpError

USE = "With mmcv-lite, NMS, RoIAlign, deformable convolution and the focal loss need torchvision"


def remedy() -> str:
    """Given the torch, pip finds the torchvision that was built for it."""
    release = torch.__version__.partition("+")[0]
    return (
        f"Run: pip uninstall torchvision && pip install torchvision torch=={release} "
        "(with the index that your torch came from)."
    )


@cache
def kernels(device_type: str) -> Any:
    """`torch.ops.torchvision`, once it is known to serve this kind of device."""
    try:
        import_module("torchvision")
        torch.ops.torchvision.nms  # noqa: B018 (an old torchvision imports without its kernels)
    except Exception as error:  # a library built for another torch fails in many ways
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == "torchvision"
        cause = "is not installed" if is_absent else f"does not load beside this torch ({error})"
        raise MissingOpError(f"{USE}, which {cause}. {remedy()}") from error
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    if device_type == "cuda" and not has_kernel("torchvision::nms", "CUDA"):
        raise MissingOpError(f"{USE}, and this one was built without CUDA. {remedy()}")
    return torch.ops.torchvision


def working_type(tensor: Tensor) -> torch.dtype:
    """Half precision cannot address a pixel, so the kernels run in float32, as under autocast."""
    return torch.promote_types(tensor.dtype, torch.float32)


def run(kernel: str, *arguments: Any) -> Any:
    """Call a kernel with every tensor in the working type of the first."""
    device, dtype = arguments[0].device.type, working_type(arguments[0])
    cast = [given.to(dtype) if isinstance(given, Tensor) else given for given in arguments]
    function = getattr(kernels(device), kernel)
    if device not in ("cpu", "cuda"):  # torch 2.1 has no autocast for the others
        return function(*cast)
    with torch.autocast(device, enabled=False):
        return function(*cast)
