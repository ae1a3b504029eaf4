"""Which of a model's tensors have an entry for each class, whatever they are named."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import nn

from mmdino.registry import MODELS


def declared(model: nn.Module, attribute: str) -> list[str]:
    """The tensors of the parts that any module lists under this attribute, as in `class_parts`."""
    prefixes = tuple(
        f"{path}.{part}.".lstrip(".")
        for path, module in model.named_modules()
        for part in getattr(module, attribute, ())
    )
    return [name for name in model.state_dict() if f"{name}.".startswith(prefixes)]


def _likely_class_axes(model: nn.Module, classes: int) -> dict[str, int | None]:
    """The declared ones, and any undeclared tensor of the head that has a row for each class."""
    axes: dict[str, int | None] = dict.fromkeys(declared(model, "class_parts"), 0)
    known = {*axes, *declared(model, "other_parts")}
    others = {
        name: tensor
        for name, tensor in model.state_dict().items()
        if name.startswith("bbox_head.") and name not in known and tensor.dim()
    }
    # So many rows may as well be the numbers of a box, or the width of a hidden layer.
    doubtful = {4, *(x.shape[1] for n, x in others.items() if x.dim() > 1 and n.endswith("weight"))}
    for name, tensor in others.items():
        if len(tensor) in (classes, classes + 1):
            axes[name] = None if len(tensor) in doubtful else 0
    return axes


def class_axes(model: nn.Module, config: Any, classes: int) -> dict[str, int | None]:
    """A user's own layers are found by building `config` again with one class more.

    Shapes alone cannot tell four classes from the four numbers of a box, so they decide only where
    there is no config to build.
    """
    own, by_class = model.state_dict(), set(declared(model, "class_parts"))
    axes = _likely_class_axes(model, classes)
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
        elif name in grown and name not in by_class:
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
