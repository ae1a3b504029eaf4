"""From a model's config to the model, or to its stock twin's config."""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.utils import get_object_from_string
from torch import Tensor

from mmdino.checkpoints.fitting import DERIVED
from mmdino.errors import InputError
from mmdino.models.necks.planning import LEVEL_COUNTS
from mmdino.registry import MODELS, TASK_UTILS
from mmdino.zoo.family import family_of


def make_ours(model: dict[str, Any]) -> None:
    if family := family_of(model):
        model["type"] = f"mmdino.{family.type}"


def inner_detector(model: Mapping[str, Any]) -> Any:
    """The config inside any wrapper for test-time augmentation, or for a teacher and a student."""
    while isinstance(inner := model.get("module", model.get("detector")), Mapping):
        model = inner
    return model


def _registered_name(kind: Any) -> Any:
    if not isinstance(kind, str) or kind.count(".") < 2:
        return kind
    name = kind.rpartition(".")[2]
    if kind.startswith("mmdino."):  # the class may have moved since
        return f"mmdino.{name}"
    found = get_object_from_string(kind)
    return name if any(found is r.parent.get(name) for r in (MODELS, TASK_UTILS)) else kind


def with_registered_names(part: Any) -> Any:
    """The dump of a lazy-import config names each class by its module's whole path."""
    if isinstance(part, Mapping):
        named = {key: with_registered_names(value) for key, value in part.items()}
        return named | ({"type": _registered_name(part["type"])} if "type" in part else {})
    return type(part)(map(with_registered_names, part)) if isinstance(part, list | tuple) else part


def stock_twin(model: Mapping[str, Any]) -> Any:
    """Stock mmdet's form of a config of ours, which needs every count spelt out."""
    twin = Config({"model": copy.deepcopy(model)})
    built = build(twin.model)
    plan = built.neck_plan
    edits = {"type": model["type"].removeprefix("mmdino."), "neck": plan.config}
    if built.multi_scale:
        edits |= dict.fromkeys(LEVEL_COUNTS, plan.levels)
    twin.merge_from_dict({f"model.{key}": value for key, value in edits.items()})
    return twin.model


def build(model: Mapping[str, Any], state: Mapping[str, Tensor] | None = None) -> Any:
    """Unlike mmengine, refuse a `state` that does not fit, instead of logging it."""
    with DefaultScope.overwrite_default_scope("mmdet"):
        built = MODELS.build(copy.deepcopy(model))
    if state is None:
        return built
    wanted = built.state_dict()
    problems = {
        "are missing": [k for k in wanted if k not in state and not k.endswith(DERIVED)],
        "have no place in the model": [k for k in state if k not in wanted],
        "have another shape": [
            f"{name} {tuple(state[name].shape)} for {tuple(tensor.shape)}"
            for name, tensor in wanted.items()
            if name in state and state[name].shape != tensor.shape
        ],
    }
    if any(problems.values()):
        lines = (f"These {fault}: {', '.join(names)}" for fault, names in problems.items() if names)
        raise InputError("\n".join(["Its tensors do not fit the model.", *lines]))
    built.load_state_dict({**wanted, **state})
    return built
