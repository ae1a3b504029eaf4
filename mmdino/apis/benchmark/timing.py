"""Interleaved timing: a machine's drifting speed then falls on all subjects alike."""

import platform
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch

from mmdino.errors import counted

Name = TypeVar("Name")


class Timing(NamedTuple):
    """Seconds: the median and the quartiles."""

    median: float
    low: float
    high: float

    def __str__(self) -> str:
        median, low, high = (float(f"{1000 * seconds:.3g}") for seconds in self)
        return f"{median:g} ({low:g}-{high:g})"


def timed(work: Callable[[], Any], device: torch.device) -> float:
    def now() -> float:
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    work()
    return now() - start


def interleave(
    subjects: Mapping[Name, Callable[[int], float]], steps: int, warmup: int
) -> dict[Name, Timing]:
    """Each subject takes a step's number and returns its seconds. Who goes first alternates."""
    seconds: dict[Name, list[float]] = {name: [] for name in subjects}
    for step in range(warmup + steps):
        for name in list(subjects)[:: -1 if step % 2 else 1]:
            seconds[name].append(subjects[name](step))
    return {
        name: Timing(*np.percentile(each[warmup:], [50, 25, 75]).tolist())
        for name, each in seconds.items()
    }


def describe_hardware(device: torch.device) -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    parts = [torch.cuda.get_device_name(device)] if device.type == "cuda" else []
    parts += [model[1] if model else platform.machine(), counted(torch.get_num_threads(), "thread")]
    return ", ".join([*parts, f"torch {torch.__version__}"])
