"""Which of a model's tensors have an entry for each class, whatever they are named."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from mmdino.checkpoints.fitting import BY_CLASS, likely_class_axes
from mmdino.registry import MODELS


def class_axes(model: nn.Module, config: Any, classes: int) -> dict[str, int | None]:
    """A user's own layers are found by building `config` again with one class more.

    Shapes alone cannot tell four classes from the four numbers of a box, so they decide only where
    there is no config to build.
    """
    own = model.state_dict()
    axes = likely_class_axes(own, classes)
    if not isinstance(config, Mapping) or not _has_foreign_state(model):
        return axes
    with torch.random.fork_rng(devices=[]):
        try:
            grown = MODELS.build(_with_classes(config, classes, classes + 1)).state_dict()
        except Exception:  # the model may insist on its number of classes in any way
            return axes
    for name in own:
        if name in grown and own[name].shape != grown[name].shape:
            growth = [b - a for a, b in zip(own[name].shape, grown[name].shape, strict=False)]
            axes[name] = growth.index(1) if sum(map(abs, growth)) == max(growth) == 1 else None
        elif name in grown and not BY_CLASS.match(name):
            axes.pop(name, None)
    return axes


def _has_foreign_state(model: nn.Module) -> bool:
    return any(
        not type(module).__module__.startswith(("mmdino.", "torch.")) and module.state_dict()
        for name, module in model.named_modules()
        if name.partition(".")[0] not in ("backbone", "neck")
    )


def _with_classes(config: Any, before: int, after: int) -> Any:
    if isinstance(config, list):
        return [_with_classes(item, before, after) for item in config]
    if not isinstance(config, dict):
        return config
    edited = type(config)({key: _with_classes(x, before, after) for key, x in config.items()})
    if edited.get("num_classes") == before:
        edited["num_classes"] = after
    return edited
