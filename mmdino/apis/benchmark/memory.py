"""The most memory that this process has held. Each system reports it in a way of its own."""

import sys
from contextlib import suppress
from pathlib import Path

import torch


def peak_process_bytes() -> int:
    if sys.platform == "linux":
        # getrusage would also count what the parent process held when it started this one.
        kilobytes = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
        return 1024 * int(kilobytes)
    elif sys.platform == "win32":
        import psutil

        return psutil.Process().memory_info().peak_wset
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss  # macOS counts in bytes


def peak_bytes(device: torch.device) -> int:
    """Of tensors on a GPU, and of the whole process on a CPU."""
    is_gpu = device.type == "cuda"
    return torch.cuda.max_memory_allocated(device) if is_gpu else peak_process_bytes()


def reset_peak(device: torch.device) -> None:
    """So that the loading of a checkpoint does not count. For a process, only Linux can do it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif sys.platform == "linux":
        with suppress(OSError):  # some containers lack the file
            Path("/proc/self/clear_refs").write_text("5")
