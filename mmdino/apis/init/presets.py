"""The presets, and the models and losses that can take the place of their own."""

import math
from typing import Any, NamedTuple

from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.init import pipelines
from mmdino.models.detectors.rtdetr import RealTimeDetector
from mmdino.registry import MODELS

REAL_TIME = "finetune/dfine.py"  # how any trained D-FINE or RT-DETR is fine-tuned


class Preset(NamedTuple):
    config: str
    least_queries: int
    least_steps: int
    summary: str
    for_cpu: bool = False
    weights: str | None = None  # the model of `zoo.hub_models()` that it starts from
    least_epochs: int = 12


PRESETS = {
    "r50": Preset("finetune/dino_r50_fast.py", 300, 2000, "DINO-R50 from COCO weights"),
    "small": Preset(
        "finetune/dfine_r18.py", 100, 800, "a narrow D-FINE on a ResNet-18", True, least_epochs=8
    ),
    "dino-r18": Preset(
        "finetune/dino_small_fast.py", 100, 1200, "a narrow DINO on a ResNet-18", True
    ),
} | {
    name: Preset(REAL_TIME, 300, 2000, f"D-FINE-{name[-1].upper()} from COCO weights", weights=name)
    for name in ("dfine-n", "dfine-s", "dfine-m")
}


def is_real_time(model: Any) -> bool:
    """A D-FINE, an RT-DETR or a user's subclass of one."""
    kind = MODELS.parent.get(model["type"])
    return isinstance(kind, type) and issubclass(kind, RealTimeDetector)


def has_fast_recipe(model: Any) -> bool:
    family = zoo.family_of(model)
    return family is not None and family.has_fast_recipe


def for_trained(preset: Preset, trained: Config) -> Config:
    """The recipe that suits a trained model, around it. The preset says how large images are."""
    model = trained.model
    model.test_cfg = model.get("test_cfg") or {}
    base = _for_real_time(preset, trained) if is_real_time(model) else _for_detr(preset, model)
    zoo.add_imports(base, trained)
    if pipelines.is_grey(trained):
        pipelines.load_as_grey(base)
    return base


def _for_real_time(preset: Preset, trained: Config) -> Config:
    base = zoo.load(REAL_TIME)
    base.model = trained.model
    if sides := pipelines.stretch_of(_real_time_for_cpu() if preset.for_cpu else trained):
        pipelines.stretch_to(base, sides)
    return base


def _real_time_for_cpu() -> Config:
    return zoo.load(PRESETS["small"].config)


def is_as_small_as_for_cpu(config: Config) -> bool:
    """Whether it stretches images to so few pixels that a preset for the CPU would save none."""
    own = pipelines.stretch_of(config)
    small = own and pipelines.stretch_of(_real_time_for_cpu())
    return bool(own and small and math.prod(own) <= math.prod(small))


def _for_detr(preset: Preset, model: Any) -> Config:
    """A DINO also gets the fast recipe's losses."""
    base = zoo.load(PRESETS["dino-r18" if preset.for_cpu else "r50"].config)
    gentle = zoo.load(PRESETS["r50"].config)
    # The narrow DINO's rates are for a new transformer, and would undo a trained one.
    base.model, base.optim_wrapper = model, gentle.optim_wrapper
    if has_fast_recipe(model) and model.bbox_head.get("loss_cls", {}).get("type") == "FocalLoss":
        base.model.bbox_head.loss_cls = gentle.model.bbox_head.loss_cls
        base.model.train_cfg = gentle.model.train_cfg
    return base


def use_paper_losses(config: Config) -> None:
    """Only a DINO is given the fast recipe, so other models have their own losses already."""
    if has_fast_recipe(config.model):
        paper = zoo.load(zoo.FAMILIES[config.model.type.removeprefix("mmdino.")].config).model
        for loss in ("loss_cls", "loss_bbox", "loss_iou"):
            config.model.bbox_head[loss] = paper.bbox_head[loss]
        config.model.train_cfg = paper.train_cfg
