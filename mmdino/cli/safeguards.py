"""Give any config that our tools run the hooks that our own configs have."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.hooks import CheckpointHook

from mmdino import zoo
from mmdino.models.detectors.base import SetDetector
from mmdino.registry import MODELS

# These look after the work folder, and know nothing of the model.
FOR_ANY_MODEL = "checkpoint", "epoch_seed", "resume", "threshold", "stop", "run_folder"


def is_ours(model: Mapping[str, Any]) -> bool:
    kind = zoo.inner_detector(model).get("type")
    if isinstance(kind, str) and kind.startswith("mmdino."):
        return True
    # A bare name is mmdet's class or the user's, though we may have one of that name too.
    found = MODELS.parent.get(kind) if isinstance(kind, str) else kind
    return isinstance(found, type) and issubclass(found, SetDetector)


def add_safeguards(config: Config) -> None:
    """A config may give one of these hooks options and no type, or None to go without it."""
    if config.get("default_hooks") is None:
        config.default_hooks = {}
    hooks, wants_all = config.default_hooks, is_ours(config.model)
    scope = {} if config.get("default_scope") == "mmdet" else {"_scope_": "mmdet"}
    for name, ours in zoo.load("_base_/runtime.py").default_hooks.items():
        if not ours.type.startswith("mmdino."):
            continue
        if name not in hooks:
            if wants_all or name in FOR_ANY_MODEL:
                hooks[name] = {**ours, **scope}
        elif hooks[name] is None:
            if name != "checkpoint":  # mmengine takes None only for its own hooks
                del hooks[name]
        elif hooks[name].get("type") in (None, "CheckpointHook", CheckpointHook):
            hooks[name].update(type=ours.type, **scope)
