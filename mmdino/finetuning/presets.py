"""The presets, and how their sizes follow the data."""

import math
from typing import NamedTuple

from mmengine.config import Config

from mmdino.finetuning.survey import Survey

CHECKPOINTS = 12  # and validations, in a run of any length
MOST_EPOCHS = 300


class Preset(NamedTuple):
    config: str
    least_queries: int
    least_steps: int
    least_epochs: int


PRESETS = {
    "r50": Preset("finetune/dino_r50.py", least_queries=300, least_steps=2000, least_epochs=12),
    "small": Preset("finetune/dino_small.py", least_queries=100, least_steps=1200, least_epochs=12),
}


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
    epochs = min(MOST_EPOCHS, max(preset.least_epochs, math.ceil(preset.least_steps / steps)))
    return Sizes(queries, room, epochs, max(1, epochs // CHECKPOINTS))
