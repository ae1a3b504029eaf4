"""Build the registered parts of a model, so that a fault in a part's options names its place."""

import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from mmengine.registry import Registry

from mmdino.config.options import at, options_of
from mmdino.errors import InputError, closest

# These check their options by assertions and by whatever Python raises on the way.
LIBRARIES = ("mmdet", "mmcv", "mmengine", "mmpretrain", "timm", "torch")
WRONG_CALL = re.compile(
    r"__init__\(\) (got an unexpected keyword|got multiple values|missing \d+ required)"
)


@contextmanager
def blaming(path: str) -> Iterator[None]:
    """Report a wrong call, or an error in a library, as a fault of the options at `path`.

    Any other error in our code or in the user's is a bug, and keeps its traceback.
    """
    try:
        yield
    except (InputError, OSError, MemoryError):
        raise
    except Exception as error:
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] not in LIBRARIES and not WRONG_CALL.search(str(error)):
            raise
        cause = str(error) or f"line {line} of {module} refuses its options"
        raise InputError(f"Cannot build {path}. {type(error).__name__}: {cause}") from error


def class_of(registry: Registry, config: Any, path: str) -> Any:
    """What `registry.build(config)` would call."""
    if not isinstance(config, Mapping) or "type" not in config:
        raise InputError(f"{path} must be a dict with a type, not {config!r}.")
    kind = config["type"]
    if callable(kind):
        return kind
    with registry.switch_scope_and_registry(config.get("_scope_")) as scoped:
        found = scoped.get(kind) if isinstance(kind, str) else None
    if found is None:
        known = [*scoped.module_dict, *(f"{registry.scope}.{x}" for x in registry.module_dict)]
        meant = closest(str(kind), known)
        hint = f"Did you mean '{meant}'?" if meant else "A class of your own needs custom_imports."
        raise InputError(f"{path}.type is {kind!r}, which is not registered. {hint}")
    return found


def build_part(registry: Registry, config: Any, path: str) -> Any:
    """`registry.build(config)`. `path` is the place of `config`, as in "model.backbone"."""
    if isinstance(config, list):  # mmengine runs these one after another
        for index, item in enumerate(config):
            _check_numbers(class_of(registry, item, f"{path}.{index}"), item, f"{path}.{index}")
    else:
        _check_numbers(class_of(registry, config, path), config, path)
    with at(path), blaming(path):
        return registry.build(config if isinstance(config, list) else dict(config))


def _check_numbers(kind: Any, config: Mapping[str, Any], path: str) -> None:
    """mmdet would only store text such as loss_weight="2", and fail in the first step."""
    if not getattr(kind, "__module__", "").startswith(("mmdet.", "mmdino.")):
        return
    for name, option in options_of(kind).items():
        if isinstance(option.default, int | float) and isinstance(config.get(name), str):
            wanted = "True or False" if isinstance(option.default, bool) else "a number"
            raise InputError(f"{path}.{name} is {config[name]!r}, but must be {wanted}.")
