"""What several tools need."""

from typing import Any

import matplotlib
from mmdet.registry import DATASETS
from mmengine.config import Config

from mmdino.engine.image_scale import render_as_its_own
from mmdino.errors import InputError


def has_screen() -> bool:
    """matplotlib falls back on this backend, whose `show` shows nothing."""
    return matplotlib.get_backend().lower() != "agg"


def need_dataloader(config: Config, stage: str) -> Any:
    if not config.get(f"{stage}_dataloader"):
        raise InputError(f"{config.filename} sets no {stage}_dataloader, which this tool reads.")
    return config[f"{stage}_dataloader"]


def build_dataset(options: Any) -> Any:
    dataset = DATASETS.build(options)
    render_as_its_own(dataset)
    return dataset
