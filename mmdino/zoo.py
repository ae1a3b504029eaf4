"""The configs that ship with the package, and the way from a config to a model."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mmdet
import mmengine
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.utils import get_object_from_string
from torch import Tensor

from mmdino.checkpoints.fitting import DERIVED
from mmdino.errors import InputError
from mmdino.registry import MODELS, TASK_UTILS

CONFIGS = Path(__file__).parent / ".mim" / "configs"
STOCK_CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"
DINO = "dino/dino-4scale_r50_8xb2-12e_coco.py"
DETR = "detr/detr_r50_8xb2-150e_coco.py"
DAB_DETR = "dab_detr/dab-detr_r50_8xb2-50e_coco.py"
DN_DETR = "dn_detr/dn-detr_r50_8xb2-50e_coco.py"
DN_DEFORMABLE_DETR = "dn_detr/dn-deformable-detr_r50_8xb2-50e_coco.py"
DROP_INS = ("DINO", "DETR", "DABDETR")  # the stock detectors whose configs ours take


def load(name: str) -> Config:
    return Config.fromfile(CONFIGS / name)


def locate(config: str) -> Path:
    """The file itself, or else the one of ours or of mmdet's that has its name."""
    if Path(config).is_file():
        return Path(config)
    for path in (*CONFIGS.glob("*/*.py"), *STOCK_CONFIGS.glob("*/*.py")):
        if config in (path.name, path.stem):
            return path
    raise FileNotFoundError(f"{config} is neither a file nor the name of an installed config.")


def published() -> dict[str, tuple[Path, str]]:
    """The model index's short names, with the config and the weights of each."""
    models = [m for f in sorted(CONFIGS.glob("*/metafile.yml")) for m in mmengine.load(f)["Models"]]
    return {
        m["Alias"]: (CONFIGS.parent / m["Config"], m["Weights"]) for m in models if "Alias" in m
    }


def make_ours(model: dict[str, Any]) -> None:
    if model["type"] in DROP_INS:
        model["type"] = f"mmdino.{model['type']}"


def inner_detector(model: Mapping[str, Any]) -> Any:
    """The config inside any wrapper for test-time augmentation, or for a teacher and a student."""
    while isinstance(inner := model.get("module", model.get("detector")), Mapping):
        model = inner
    return model


def _registered_name(kind: Any) -> Any:
    if not isinstance(kind, str) or kind.count(".") < 2:
        return kind
    found, name = get_object_from_string(kind), kind.rpartition(".")[2]
    for ours in (MODELS, TASK_UTILS):
        if found is ours.parent.get(name):
            return name
        if found is ours.get(name):
            return f"mmdino.{name}"
    return kind


def with_registered_names(part: Any) -> Any:
    """The dump of a lazy-import config names each class by its module's whole path."""
    if isinstance(part, Mapping):
        named = {key: with_registered_names(value) for key, value in part.items()}
        return named | ({"type": _registered_name(part["type"])} if "type" in part else {})
    return type(part)(map(with_registered_names, part)) if isinstance(part, list | tuple) else part


def stock_twin(model: Mapping[str, Any]) -> Any:
    """Stock mmdet's form of a config of ours, which needs every count spelt out."""
    from mmdino.detectors.neck_config import LEVEL_COUNTS

    twin = Config({"model": copy.deepcopy(model)})
    plan = build(twin.model).neck_plan
    edits = {"type": model["type"].removeprefix("mmdino."), "neck": plan.config}
    if edits["type"] == "DINO":
        edits |= dict.fromkeys(LEVEL_COUNTS, plan.levels)
    twin.merge_from_dict({f"model.{key}": value for key, value in edits.items()})
    return twin.model


def test_pipeline(config: Config) -> list[Any]:
    dataset = (config.get("test_dataloader") or config.val_dataloader).dataset
    while "pipeline" not in dataset:  # a wrapper of other data sets
        dataset = dataset.dataset if "dataset" in dataset else dataset.datasets[0]
    return copy.deepcopy(dataset.pipeline)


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
