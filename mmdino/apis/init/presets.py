"""The presets, and the models and losses that can take the place of their own."""

from typing import Any, NamedTuple

from mmengine.config import Config

from mmdino import zoo


class Preset(NamedTuple):
    config: str
    least_queries: int
    least_steps: int
    summary: str


PRESETS = {
    "r50": Preset("finetune/dino_r50_fast.py", 300, 2000, "DINO-R50 from COCO weights"),
    "small": Preset("finetune/dino_small_fast.py", 100, 1200, "a narrow DINO on a ResNet-18"),
}


def has_fast_recipe(model: Any) -> bool:
    family = zoo.family_of(model)
    return family is not None and family.has_fast_recipe


def for_trained(preset: Preset, model: Any) -> Config:
    """The preset's images and schedule around a trained model, and the recipe if it is a DINO."""
    base, gentle = zoo.load(preset.config), zoo.load(PRESETS["r50"].config)
    # The small preset's rates are for a new transformer, and would undo a trained one.
    base.model, base.optim_wrapper = model, gentle.optim_wrapper
    base.model.test_cfg = model.get("test_cfg") or {}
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
