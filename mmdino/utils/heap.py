"""Keep glibc from handing a pass's feature maps back to the system, only to ask for them again."""

import ctypes
import os
import platform

TRIM_THRESHOLD, MMAP_THRESHOLD = -1, -3  # mallopt's names for them
KEPT_BYTES, LARGEST_FROM_HEAP = 256 << 20, 32 << 20  # the second is the most that glibc allows


def keep_freed_memory() -> None:
    """Each page that comes back costs a fault. A user's own settings of the allocator stand."""
    is_set = any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ)
    if platform.libc_ver()[0] == "glibc" and not is_set:
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(MMAP_THRESHOLD, LARGEST_FROM_HEAP)
        mallopt(TRIM_THRESHOLD, KEPT_BYTES)
