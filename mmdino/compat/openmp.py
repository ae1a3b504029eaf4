"""torch's own OpenMP threads, which spin for milliseconds after each operator.

On a machine with no core to spare, they would take those cores from any other threads.
"""

import ctypes
import os
from collections.abc import Callable

import torch

_Body = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
_PROCESS = os.getpid()


def has_team() -> bool:
    """A forked child would wait for ever for its parent's threads."""
    return _parallel is not None and os.getpid() == _PROCESS


def run_on_team(body: Callable[[], None], threads: int) -> None:
    """Call `body` once in each of up to so many threads, of which the caller's is one."""
    assert _parallel is not None
    errors: list[BaseException] = []

    def guarded(_: int) -> None:
        try:
            body()
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    _parallel(_Body(guarded), None, threads, 0)
    if errors:
        raise errors[0]
