"""Edit a preset's image pipelines: their colour, flip and sizes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from mmcv.image import rescale_size
from mmengine.config import Config

from mmdino import zoo

Scale = tuple[int, int]  # bounds on an image's longer and shorter side, in either order
STAGES = ("train", "val", "test")


def _pipelines(config: Config) -> list[list[Any]]:
    """The data sets', and the named ones that a user's config may build on."""
    own = [config[f"{stage}_dataloader"].dataset.pipeline for stage in STAGES]
    return [*own, config.train_pipeline, config.test_pipeline]


def _steps(pipeline: Sequence[Any]) -> Iterator[Any]:
    for step in pipeline:
        yield step
        for branch in step["transforms"] if step["type"] == "RandomChoice" else ():
            yield from _steps(branch)


def scales_of(config: Config, stage: str) -> list[Scale]:
    steps = _steps(config[f"{stage}_dataloader"].dataset.pipeline)
    resizes = (step for step in steps if step["type"].endswith("Resize"))
    return [scale for step in resizes for scale in step.get("scales") or [step["scale"]]]


def resized(size: tuple[int, int], scale: Scale, factor: float = 1) -> tuple[int, int]:
    return rescale_size(size, _times(scale, factor))


def _times(sides: Sequence[int], factor: float) -> tuple[int, ...]:
    return tuple(math.ceil(side * factor) for side in sides)


def is_grey(config: Config) -> bool:
    steps = _steps(zoo.test_pipeline(config))
    return any(str(step.get("color_type")).startswith("grayscale") for step in steps)


def load_as_grey(config: Config) -> None:
    for pipeline in _pipelines(config):
        pipeline[0]["color_type"] = "grayscale"


def remove_flip(config: Config) -> None:
    for pipeline in _pipelines(config):
        pipeline[:] = [step for step in pipeline if step["type"] != "RandomFlip"]


def enlarge(config: Config, factor: float) -> None:
    steps = {id(step): step for pipeline in _pipelines(config) for step in _steps(pipeline)}
    for step in steps.values():
        for key in step.keys() & {"scale", "crop_size"}:
            step[key] = _times(step[key], factor)
        if "scales" in step:
            step["scales"] = [_times(scale, factor) for scale in step["scales"]]
