"""A backbone's `with_cp` on torch's non-reentrant checkpointing.

mmdet's blocks use the reentrant kind, which DDP cannot combine with `find_unused_parameters`.
"""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def _recomputed(block: nn.Module, *args: Any, **named: Any) -> Any:
    forward = partial(type(block).forward, block, **named)
    if not torch.is_grad_enabled():
        return forward(*args)
    return checkpoint(forward, *args, use_reentrant=False)


def take_over_checkpointing(backbone: nn.Module) -> None:
    def asks(module: nn.Module) -> bool:
        return getattr(module, "with_cp", False) is True

    # A network or a stage only hands the flag on to its blocks.
    blocks: list[Any] = [
        module
        for module in backbone.modules()
        if asks(module) and sum(map(asks, module.modules())) == 1
    ]
    for block in blocks:
        if block is not backbone and "forward" not in vars(block):
            block.with_cp, block.forward = False, partial(_recomputed, block)
