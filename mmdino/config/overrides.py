"""`--cfg-options`, refusing those that would change nothing."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner
from mmengine.utils import import_modules_from_strings

from mmdino.errors import InputError, closest, some

SETTINGS = {
    *inspect.signature(Runner).parameters,
    # What the runner and the tools read from the config itself.
    *("model_wrapper_cfg", "find_unused_parameters", "sync_bn", "compile", "runner_type"),
    *("activation_checkpointing", "efficient_conv_bn_eval", "custom_imports"),
    *("tta_model", "tta_pipeline"),
}


def _uses(value: Any, node: Any, path: str) -> Iterator[str]:
    is_start = isinstance(value, str) and isinstance(node, str) and node.startswith(value)
    if node == value or is_start:
        yield path
    elif isinstance(node, Mapping):
        for key, child in node.items():
            yield from _uses(value, child, f"{path}.{key}")


def _advice(config: Config, name: str) -> str:
    if name not in config:
        meant = closest(name, SETTINGS)
        places = [f"{key}.{name}" for key in sorted(SETTINGS) if _has(config.get(key), name)]
        hint = f" Did you mean {some(places) or meant}?" if places or meant else ""
        return f"no setting is named {name}.{hint}"
    places = [use for key in sorted(SETTINGS) for use in _uses(config[name], config.get(key), key)]
    hint = f" Set {some(places, 8)}." if places and config[name] is not None else ""
    return f"{name} is only a variable, which was used when the config was read.{hint}"


def _has(section: Any, name: str) -> bool:
    return isinstance(section, Mapping) and name in section


def apply_overrides(config: Config, options: dict[str, Any]) -> None:
    idle = [key for key in options if key.split(".")[0] not in SETTINGS]
    if idle and "runner_type" not in config:  # another runner may read anything
        raise InputError.of_all(
            "These --cfg-options would do nothing:",
            [f"{key}: {_advice(config, key.split('.')[0])}" for key in idle],
        )
    config.merge_from_dict(options)
    import_modules_from_strings(**config.get("custom_imports") or {"imports": []})
