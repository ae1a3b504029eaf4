"""The most memory that this process has held. Each system reports it in a way of its own."""

import sys
from pathlib import Path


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
