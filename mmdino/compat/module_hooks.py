"""Whether calling a module would run hooks, which torch has no public way to ask."""

from collections.abc import Iterable
from typing import Any

from torch import nn
from torch.nn.modules import module as modules


def has_global_hooks() -> bool:
    """Those of torch's FLOP counter do not count: it must measure what runs without it."""
    tables = (
        modules._global_forward_hooks,
        modules._global_forward_pre_hooks,
        modules._global_backward_hooks,
        modules._global_backward_pre_hooks,
    )
    return any(tables) and any(
        getattr(hook, "__module__", None) != "torch.utils.module_tracker"
        for table in tables
        for hook in table.values()
    )


def unhooked_parts(module: nn.Module) -> tuple[Iterable[Any], Iterable[Any]] | None:
    """Its own parameters and its children, with None in empty places; or None if it has a hook.

    This runs for each module in each step, where the public generators would be too slow.
    """
    own = module.__dict__
    if own["_forward_hooks"] or own["_forward_pre_hooks"]:
        return None
    if own["_backward_hooks"] or own["_backward_pre_hooks"]:
        return None
    return own["_parameters"].values(), own["_modules"].values()
