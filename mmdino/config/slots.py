"""The places of a model that a config's `type` can fill, and how a part is built for one."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from typing import Any

from mmengine.logging import print_log
from mmengine.registry import Registry
from torch import nn

from mmdino.config.building import blaming
from mmdino.config.options import Options, at, options_of, unscoped, wrong
from mmdino.errors import InputError, closest, some
from mmdino.registry import MODELS

# Stock configs spell these out in every part, though one value has to serve the whole model.
RESTATED = {
    "embed_dims": "the width of the encoder's attention",
    "num_feats": "half the width of the encoder's attention",
    "num_levels": "the number of levels",
}


def _is_from(kind: type, *packages: str) -> bool:
    return kind.__module__.partition(".")[0] in packages


@dataclass(frozen=True)
class Slot:
    """A place for one part.

    The part's class gets the config's options, and whichever facts of the model it has an argument
    for. If it has a table `slots`, those arguments are built in turn from its nested dicts.

    Args:
        default: The class to build if the config names none.
        supplied: Facts for this part and the parts inside it, which the config cannot set.
        defaults: Options that the config can set.
        key: The config's name for a nested part.
        lazy: Give a function that builds the part, for an owner that needs several.
        family: What another class of ours must derive from to fit here; by default, `default`.
        base: What a user's class must derive from.
        ignored: Options that mmdet overwrites, each with what takes its place.
        registry: Where types are looked up, after mmdet's own registry.
    """

    default: type
    supplied: Options = field(default_factory=dict)
    defaults: Options = field(default_factory=dict)
    key: str = ""
    lazy: bool = False
    family: type | None = None
    base: type = nn.Module
    ignored: Mapping[str, str] = field(default_factory=dict)
    registry: Registry = MODELS

    def class_for(self, kind: Any, path: str) -> type:
        """A name of mmdet's, such as DINOHead, stands for our class of that name."""
        found = kind
        if isinstance(kind, str):
            name = kind.removeprefix("mmdet.")
            found = self.registry.parent.get(name) or self.registry.get(name)
        if isinstance(found, type) and _is_from(found, "mmdet", "mmcv"):
            found = self.registry.get(found.__name__)
        if isinstance(found, type) and self._fits(found):
            return found
        name, default = getattr(kind, "__name__", kind), self.default.__name__
        hint = self._hint(str(kind)) if found is None else ""
        raise InputError(
            f"{path}.type is {name!r}, but must be {default!r} or a subclass of mmdino's {default}"
            f"{', or a registered class with its interface' * (self.base is nn.Module)}.{hint}"
        )

    def _hint(self, name: str) -> str:
        known = [*self.registry.module_dict, *self.registry.parent.module_dict]
        if name in known:
            return ""
        if (meant := closest(name, known, 0.9)) and meant != name:
            return f" Did you mean '{meant}'?"
        registry = "MODELS" if self.registry is MODELS else "TASK_UTILS"
        return f" A class of your own must be registered in {registry}, and needs custom_imports."

    def _check_subclass(self, kind: type, given: Options, path: str) -> None:
        """Refuse a user's class that would run as another model than its config describes."""
        if _is_from(kind, "mmdino"):
            return
        if hasattr(kind, "_init_layers"):
            raise InputError(f"{path}: _init_layers is never called. Build layers in __init__.")
        ours = next((base for base in kind.__mro__ if _is_from(base, "mmdino")), None)
        takes = options_of(kind)
        lost = [
            f"{name}={given[name]!r}"
            for name, option in (options_of(ours) if ours else {}).items()
            if name in given.keys() - takes and option.default not in (option.empty, given[name])
        ]
        if lost:
            raise InputError(
                f"{path}: {kind.__name__} would lose the model's {some(lost)}. Let its __init__ "
                "take **options, and hand them on to super().__init__."
            )

    def _fits(self, kind: type) -> bool:
        if _is_from(kind, "mmdino"):
            return issubclass(kind, self.family or self.default)
        # mmdet's layers and heads are called with other arguments than ours.
        foreign = set(kind.__mro__) - set(self.default.__mro__)
        return issubclass(kind, self.base) and not any(
            _is_from(k, "mmdet", "mmcv") for k in foreign
        )

    def build(self, config: Options | None, path: str, **facts: Any) -> Any:
        if config is not None and not isinstance(config, Mapping):
            raise InputError(f"{path} must be a dict, not {config!r}.")
        options = unscoped(config)
        kind = self.class_for(options.pop("type"), path) if "type" in options else self.default
        for key in [key for key in self.ignored if key in options]:
            del options[key]
            message = (
                f"{path}.{key} does nothing, as in mmdet: {self.ignored[key]} takes its place."
            )
            print_log(message, "current", logging.WARNING)
        facts, takes = {**facts, **self.supplied}, options_of(kind)
        for key in sorted(options.keys() & facts.keys()):
            if key not in RESTATED:
                raise InputError(f"{path} has no option '{key}': the detector supplies it.")
            if (value := options.pop(key)) not in (facts[key], None):
                raise wrong(path, key, value, f"{facts[key]}, {RESTATED[key]}")
        for name, child in (
            getattr(self.default, "slots", {}) | getattr(kind, "slots", {})
        ).items():
            if name in takes:
                if name != child.key and name in options:
                    raise InputError(f"{path} has no option '{name}'. Did you mean '{child.key}'?")
                nested = options.pop(child.key, None)
                if child.key in self.defaults and isinstance(nested or {}, Mapping):
                    nested = {**self.defaults[child.key], **(nested or {})}
                options[name] = child.fill(nested, f"{path}.{child.key}", facts)
        known = {key: value for key, value in {**self.defaults, **facts}.items() if key in takes}
        self._check_subclass(kind, {**self.defaults, **facts}, path)
        is_open = any(p.kind == p.VAR_KEYWORD for p in signature(kind).parameters.values())
        is_open &= getattr(kind, "__init__", None) is not nn.Module.__init__
        if not (is_open or _is_from(kind, "mmdino")) and (strangers := options.keys() - takes):
            raise InputError(
                f"{path}: {kind.__name__} takes no {some(sorted(strangers))}. To drop the options "
                "of a base config, add _delete_=True."
            )
        with at(path), blaming(path):
            return kind(**known | options)

    def fill(self, config: Any, path: str, facts: Options) -> Any:
        if self.lazy:
            return lambda **more: self.build(config, path, **{**facts, **more})
        return self.build(config, path, **facts)


@dataclass(frozen=True)
class ListSlot:
    """A place for a list of parts, each of which must name its type.

    Args:
        key: The config's name for the list.
        item: The slot of each part.
        defaults: The list to build if the config has none.
    """

    key: str
    item: Slot
    defaults: Sequence[Options] = ()

    def fill(self, configs: Any, path: str, facts: Options) -> list[Any]:
        configs = list(self.defaults) if configs is None else configs
        is_list = isinstance(configs, list | tuple)
        if not (is_list and all(isinstance(item, Mapping) and "type" in item for item in configs)):
            raise InputError(f"{path} must be a list of dicts with a type, not {configs!r}.")
        return [self.item.build(item, f"{path}.{n}", **facts) for n, item in enumerate(configs)]


@dataclass(frozen=True)
class StockSlot:
    """A place for a brick that mmcv builds, such as a norm. Its owner gets a function to make one.

    Args:
        key: The config's name for the brick.
        make: Builds it from its config and the model's width.
        default: Its config, if the owner's has none.
        fact: The name of a fact that, where the model has it, is the default's type.
    """

    key: str
    make: Callable[[dict[str, Any], int], nn.Module]
    default: Options
    fact: str = ""

    def fill(self, config: Any, path: str, facts: Options) -> Callable[[], nn.Module]:
        if config is not None and not isinstance(config, Mapping):
            raise InputError(f"{path} must be a dict, not {config!r}.")
        kind = facts.get(self.fact, self.default["type"])
        default = self.default if kind == self.default["type"] else {"type": kind}
        options = unscoped(config or default)

        def build() -> nn.Module:
            with at(path), blaming(path):
                return self.make({"type": kind, **options}, facts["embed_dims"])

        return build
