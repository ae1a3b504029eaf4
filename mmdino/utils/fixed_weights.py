"""Let the sole owner of a model keep what is derived from its weights between passes.

Nobody else may: EMAHook, for one, swaps weights through `.data`, which no version counter sees.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar, cast

import torch

from mmdino.compat.module_hooks import has_global_hooks
from mmdino.utils.runtime import is_compiling, is_cpu_bfloat16

Store = dict[Any, Any]
Function = TypeVar("Function", bound=Callable[..., Any])
_store: ContextVar[Store | None] = ContextVar("derived from fixed weights", default=None)


@contextmanager
def fixed_weights(store: Store | None) -> Iterator[None]:
    """Run a model that has not changed in any way since `store` was empty. None keeps nothing."""
    is_usual = torch.backends.mkldnn.enabled and not has_global_hooks()
    token = _store.set(store if is_usual else None)
    try:
        with torch.no_grad():
            yield
    finally:
        _store.reset(token)


def are_weights_fixed() -> bool:
    return not is_compiling() and _store.get() is not None


def kept(function: Function) -> Function:
    """With fixed weights, call it once for the same arguments and precision, and share that."""

    @wraps(function)
    def keeping(*arguments: Any) -> Any:
        if is_compiling() or (store := _store.get()) is None:
            return function(*arguments)
        if (key := (function, is_cpu_bfloat16(), *arguments)) not in store:
            store[key] = function(*arguments)
        return store[key]

    return cast(Function, keeping)
