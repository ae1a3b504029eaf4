"""Threads, transfers and precision, as every part of the package uses them."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np
import torch
from mmengine.utils import digit_version
from torch import Tensor

from mmdino.compat import openmp

Task = TypeVar("Task")
_held: ContextVar[dict[Any, Tensor] | None] = ContextVar("held uploads", default=None)


def torch_is_at_least(version: str) -> bool:
    return digit_version(torch.__version__)[:2] >= digit_version(version)[:2]


is_compiling = torch.compiler.is_compiling if torch_is_at_least("2.3") else lambda: False
is_exporting = getattr(torch.compiler, "is_exporting", lambda: False)  # from torch 2.7
_AUTOCAST_BY_NAME = torch_is_at_least("2.4")


def is_eager_cpu(tensor: Tensor) -> bool:
    """Whether tricks for the CPU pay: a compiler or a tracer does better with the plain code."""
    return tensor.is_cpu and not (is_compiling() or torch.jit.is_tracing())


@lru_cache(maxsize=1)
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    # Keyed on the process because a forked child inherits a pool but not its threads.
    return ThreadPoolExecutor(workers, thread_name_prefix="mmdino")


def run_tasks(work: Callable[[Task], None], tasks: Sequence[Task], threads: int) -> None:
    """Do `work`, which must release the GIL, on each task; the caller is one of the threads."""
    remaining = iter(tasks)

    def drain() -> None:
        for task in remaining:
            work(task)

    if min(threads, len(tasks)) <= 1:
        return drain()
    if openmp.has_team():
        return openmp.run_on_team(drain, threads)
    helpers = [
        _pool(os.getpid(), threads - 1).submit(drain) for _ in range(min(threads, len(tasks)) - 1)
    ]
    try:
        drain()
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def holding_uploads(held: dict[Any, Tensor]) -> Iterator[None]:
    """Upload equal values once, into `held`. A CUDA graph would copy from a freed buffer."""
    token = _held.set(held)
    try:
        yield
    finally:
        _held.reset(token)


def are_uploads_held() -> bool:
    return not is_compiling() and _held.get() is not None


def upload(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Copy host values to the device without waiting for the work queued on it."""
    if is_compiling() or (held := _held.get()) is None:
        return _upload(values, dtype, device)
    array = np.asarray(values)
    if (key := (array.tobytes(), array.shape, array.dtype, dtype, device)) not in held:
        held[key] = _upload(values, dtype, device)
    return held[key]


def _upload(values: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values, dtype=dtype, device="cpu")
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Turn autocast off."""
    return nullcontext() if device.type == "meta" else torch.autocast(device.type, enabled=False)


def widen(tensor: Tensor) -> Tensor:
    """Raise half precision to float32; float64 stays."""
    return tensor if tensor.dtype == torch.float64 else tensor.float()


def _gpu_autocast_dtype() -> torch.dtype:
    return torch.get_autocast_dtype("cuda") if _AUTOCAST_BY_NAME else torch.get_autocast_gpu_dtype()


def autocast_like(tensor: Tensor) -> Tensor:
    """Cast once what autocast would cast again for each layer that reads it."""
    if tensor.is_cuda and torch.is_autocast_enabled():
        return tensor.to(_gpu_autocast_dtype())
    return lowered(tensor)


def lowered(tensor: Tensor) -> Tensor:
    """In bfloat16 under the CPU's autocast to it, where all activations are meant to stay so."""
    is_lowered = tensor.dtype == torch.float32 and tensor.is_cpu and is_cpu_bfloat16()
    return tensor.bfloat16() if is_lowered else tensor


def is_float16_autocast() -> bool:
    """Whether overflows are expected, and left to a loss scaler."""
    return torch.is_autocast_enabled() and _gpu_autocast_dtype() == torch.float16


def is_cpu_autocast() -> bool:
    return (
        torch.is_autocast_enabled("cpu") if _AUTOCAST_BY_NAME else torch.is_autocast_cpu_enabled()
    )


def is_cpu_bfloat16() -> bool:
    if not is_cpu_autocast():
        return False
    dtype = torch.get_autocast_dtype("cpu") if _AUTOCAST_BY_NAME else torch.get_autocast_cpu_dtype()
    return dtype == torch.bfloat16
