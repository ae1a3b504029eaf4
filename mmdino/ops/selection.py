"""Choose a kernel for a device, and on a GPU prove it against the reference first."""

import logging
import os
from functools import cache

import torch
from mmengine.logging import print_log
from mmengine.utils.dl_utils import mmcv_full_available

from mmdino.compat.fake_tensors import are_tensors_fake
from mmdino.errors import InputError
from mmdino.ops.dispatch import attend
from mmdino.ops.layout import build_layout
from mmdino.utils.runtime import is_compiling, is_exporting, torch_is_at_least

# The kernels that can serve each device, the fastest first.
CANDIDATES = {"cpu": ("numba",), "cuda": ("triton", "mmcv")}
PREFERENCE = "MMDINO_CUDA_KERNEL"


def self_check(kernel: str, device: torch.device) -> None:
    """Raise unless the kernel's output and gradients are the reference's."""
    if kernel == "triton" and not torch_is_at_least("2.6"):
        raise RuntimeError(f"it needs torch 2.6 or later, and this is {torch.__version__}")
    if kernel == "mmcv" and not mmcv_full_available():
        raise RuntimeError("this mmcv has no compiled ops")
    shapes, counts = (((5, 7), (3, 4)), ((4, 6), (2, 3))), (21, 18)
    generator = torch.Generator().manual_seed(0)
    sizes = (77, 2, 32), (39, 2, 2, 4, 2), (39, 2, 2, 4), (39, 2), (39, 64)
    results = []
    with torch.inference_mode(False), torch.enable_grad():
        inputs = [torch.randn(size, generator=generator, device="cpu") for size in sizes]
        for name, place in ((kernel, device), ("reference", torch.device("cpu"))):
            *leaves, anchors, grad = (tensor.detach().to(place) for tensor in inputs)
            value, offsets, logits = (leaf.requires_grad_() for leaf in leaves)
            layout = build_layout(shapes, counts, place, name)
            output = attend(value, layout, offsets, logits, anchors.sigmoid())
            grads = torch.autograd.grad(output, leaves, grad)
            results.append([tensor.detach().cpu() for tensor in (output, *grads)])
    torch.testing.assert_close(results[0], results[1], rtol=1e-3, atol=1e-3)


def _candidates(device: torch.device) -> list[str]:
    kernels = CANDIDATES.get(device.type, ())
    first = os.environ.get(PREFERENCE) if device.type == "cuda" else None
    if first and first not in kernels:
        raise InputError(f"{PREFERENCE} is {first!r}, but must be one of {kernels}.")
    return sorted(kernels, key=lambda kernel: kernel != first)


def try_kernels(device: torch.device, double: bool = False) -> tuple[str, str]:
    """The first kernel that can serve, and why those before it cannot."""
    refusals = []
    chosen = "reference"
    for kernel in _candidates(device):
        if kernel == "triton" and double:
            continue
        try:
            if device.type == "cuda":
                self_check(kernel, device)
        except Exception as error:  # Triton and mmcv each fail in many ways of their own
            refusals.append(f" The {kernel} kernel cannot serve: {error}.")
        else:
            chosen = kernel
            break
    return chosen, "".join(refusals)


@cache
def _select(device: torch.device, double: bool) -> str:
    chosen, refusals = try_kernels(device, double)
    level = logging.WARNING if refusals and chosen == "reference" else logging.INFO
    message = f"Deformable attention on {device} uses the {chosen} kernel.{refusals}"
    print_log(message, logger="current", level=level)
    return chosen


# A compiler runs this while it traces, and not inside the graph.
@torch.compiler.assume_constant_result
def _select_once(device: torch.device, double: bool) -> str:
    return _select(device, double)


def select_kernel(device: torch.device, dtype: torch.dtype = torch.float32) -> str:
    """The name of the kernel for such values: numba, triton, mmcv or reference."""
    # An export must run without this package, and fake tensors cannot prove a kernel.
    if torch.jit.is_tracing() or is_exporting() or (not is_compiling() and are_tensors_fake()):
        return "reference"
    return _select_once(device, dtype == torch.float64 and device.type == "cuda")
