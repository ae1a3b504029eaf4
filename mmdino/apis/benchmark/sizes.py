"""The sizes at which a model takes images: its test pipeline's, or others that it accepts."""

import copy
import math
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config

from mmdino.apis.benchmark.workload import LONG_SIDE
from mmdino.apis.detect.images import Preparation
from mmdino.apis.detect.pipelines import test_steps
from mmdino.apis.detect.views import tiled, untiled
from mmdino.errors import InputError
from mmdino.records import Size

PROBES = ((480, 640), (427, 640), (611, 403))
STRIDE = 32  # a model with one input size adds up feature maps, which must halve exactly
COCO_STEPS = [
    {"type": "mmdino.LoadImage"},
    {"type": "Resize", "scale": (1333, 800), "keep_ratio": True},
    {"type": "PackDetInputs"},
]


class Shape(NamedTuple):
    """What a pipeline makes of photos."""

    channels: int
    short_side: int  # of a 4:3 photo
    fixed: Size | None  # if it stretches or pads all to one size
    divisor: int  # of every side

    @classmethod
    def of(cls, prepare: Preparation) -> "Shape":
        photos = (np.zeros((*size, 3), np.uint8) for size in PROBES)
        shapes = [prepare(photo).batch["inputs"][0].shape for photo in photos]
        channels, height, width = shapes[0]
        fixed = (height, width) if len(set(shapes)) == 1 else None
        divisor = math.gcd(128, *(side for shape in shapes for side in shape[1:]))
        return cls(channels, min(height, width), fixed, divisor)

    def accepted(self, size: Size) -> Size:
        height, width = (self.divisor * math.ceil(side / self.divisor) for side in size)
        return self.fixed or (height, width)


def _with_steps(config: Config, steps: list[Any]) -> Config:
    config = copy.deepcopy(config)
    config.test_dataloader = {"dataset": {"pipeline": steps}}
    return config


def _scaled(sides: Any, factor: float) -> Any:
    if isinstance(sides, list | tuple):
        return tuple(_scaled(side, factor) for side in sides)
    return sides and STRIDE * max(1, round(sides * factor / STRIDE))


def at_size(config: Config, short_side: int | None) -> Config:
    """With a test pipeline that gives this short side. None keeps its own, or else COCO's."""
    try:
        steps = test_steps(config)
    except InputError:
        steps = copy.deepcopy(COCO_STEPS)
        config = _with_steps(config, steps)
    if short_side is None:
        return config
    shape = Shape.of(Preparation(config, {"pixel_range": None}))
    steps, tiles = untiled(steps)
    if shape.fixed is None:
        scale = round(short_side * LONG_SIDE), short_side
        rest = [step for step in steps[1:] if "Resize" not in str(step["type"])]
        steps = [steps[0], {"type": "Resize", "scale": scale, "keep_ratio": True}, *rest]
    elif short_side != shape.short_side:
        for step in steps:
            for key in step.keys() & {"scale", "size", "width", "height"}:
                step[key] = _scaled(step[key], short_side / shape.short_side)
    return _with_steps(config, tiled(steps, tiles))
