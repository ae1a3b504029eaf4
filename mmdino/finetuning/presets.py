"""The presets, and how their sizes follow the data."""

import math
from typing import Any, NamedTuple

from mmengine.config import Config

from mmdino import zoo
from mmdino.finetuning.survey import Survey

CHECKPOINTS = 12  # and validations, in a run of any length
LEAST_EPOCHS, MOST_EPOCHS = 12, 300


class Preset(NamedTuple):
    config: str
    least_queries: int
    least_steps: int


PRESETS = {
    "r50": Preset("finetune/dino_r50_fast.py", least_queries=300, least_steps=2000),
    "small": Preset("finetune/dino_small_fast.py", least_queries=100, least_steps=1200),
}


def for_trained(preset: Preset, model: Any) -> Config:
    """The preset's images and schedule around a trained model, and the recipe if it is a DINO."""
    base, gentle = zoo.load(preset.config), zoo.load(PRESETS["r50"].config)
    # The small preset's rates are for a new transformer, and would undo a trained one.
    base.model, base.optim_wrapper = model, gentle.optim_wrapper
    base.model.test_cfg = model.get("test_cfg") or {}
    loss = model.bbox_head.get("loss_cls", {}).get("type")
    if model.type == "mmdino.DINO" and loss == "FocalLoss":
        base.model.bbox_head.loss_cls = gentle.model.bbox_head.loss_cls
        base.model.train_cfg = gentle.model.train_cfg
    return base


class Sizes(NamedTuple):
    queries: int
    detections: int
    epochs: int
    interval: int  # epochs between checkpoints


def choose_sizes(preset: Preset, base: Config, data: Survey) -> Sizes:
    room = 100 * math.ceil(data.most_boxes / 50)
    # DINO's queries are only ranks. Other models' have learned places, and all are needed.
    ranked = base.model.type == "mmdino.DINO" and base.model.get("query_selection") != "static"
    queries = max(room, preset.least_queries if ranked else base.model.num_queries)
    images = len(data.splits["train"].annotations.pictures)
    steps = math.ceil(images / base.train_dataloader.batch_size)
    epochs = min(MOST_EPOCHS, max(LEAST_EPOCHS, math.ceil(preset.least_steps / steps)))
    return Sizes(queries, room, epochs, max(1, epochs // CHECKPOINTS))
