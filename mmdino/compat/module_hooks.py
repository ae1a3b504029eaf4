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
    return any(
        getattr(hook, "__module__", None) != "torch.utils.module_tracker"
        for table in tables
        for hook in table.values()
    )


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


# These two take a tenth of the time of the public generators, and run in every step.
def children_of(module: nn.Module) -> Iterable[Any]:
    return module._modules.values()


def parameters_of(module: nn.Module) -> Iterable[Any]:
    return module._parameters.values()
