"""How the queries, the images and the schedule follow the data."""

import math
from typing import NamedTuple

import torch
from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.init import pipelines
from mmdino.apis.init.presets import Preset
from mmdino.apis.init.survey import Survey
from mmdino.apis.init.tiles import Tiling
from mmdino.errors import InputError
from mmdino.models.tiling.grid import Sides

CHECKPOINTS = 12  # and validations, in a run of any length
LEAST_INTERVAL = 200  # steps between them; with fewer, they take much of a short run
MOST_EPOCHS = 300
MOST_BOXES = 2500  # in an image: twice as many queries must attend to each other
FEW_BOXES = 50  # any image has cells enough for these
PROBE_SIDE = 256
GROWTH = 1 / 8


class Sizes(NamedTuple):
    most_boxes: int  # in an image, or in a tile
    queries: int
    detections: int
    enlargement: float  # of the preset's images
    epochs: int
    steps: int  # in all
    interval: int  # epochs between checkpoints
    tiling: Tiling | None


def _room(boxes: int) -> int:
    """Twice as many, rounded up to a hundred."""
    return 100 * math.ceil(boxes / 50)


def choose_sizes(preset: Preset, base: Config, data: Survey, tiling: Tiling | None) -> Sizes:
    every = [image for split in data.splits.values() for image in split.annotations.images]
    fullest = max(every, key=lambda image: len(image.boxes))
    most = tiling.most_boxes if tiling else len(fullest.boxes)
    if most > MOST_BOXES:
        where = f"A tile of {fullest.file} or another image" if tiling else fullest.file
        raise InputError(
            f"{where} has {most:,} boxes, and the limit is {MOST_BOXES:,}. Give --tile, with a "
            "size that holds fewer."
        )
    room = _room(most)
    # Queries that are only ranks can be fewer. Learned ones each have a region, so all are needed.
    family = zoo.family_of(base.model)
    ranked = family is not None and family.ranks_queries(base.model)
    queries = max(room, preset.least_queries if ranked else base.model.get("num_queries", 100))
    images = tiling.draws if tiling else len(data.splits["train"].annotations.images)
    steps = math.ceil(images / base.train_dataloader.batch_size)
    epochs = min(MOST_EPOCHS, max(preset.least_epochs, math.ceil(preset.least_steps / steps)))
    views = [(tiling.size, most)] if tiling else [(image.size, len(image.boxes)) for image in every]
    needs = {(size, _room(boxes)) for size, boxes in views if size and boxes > FEW_BOXES}
    enlargement = _enlargement(base, needs) if ranked and needs else 1
    interval = min(epochs, max(epochs // CHECKPOINTS, math.ceil(LEAST_INTERVAL / steps)))
    return Sizes(most, queries, room, enlargement, epochs, epochs * steps, interval, tiling)


@torch.no_grad()
def _strides(config: Config) -> list[float]:
    image = torch.zeros(1, 1 if pipelines.is_grey(config) else 3, PROBE_SIDE, PROBE_SIDE)
    maps = zoo.build(config.model).eval().extract_feat(image)
    return [PROBE_SIDE / level.shape[2] for level in maps]


def _enlargement(base: Config, needs: set[tuple[Sides, int]]) -> float:
    """Each query is made from a cell of the feature maps, so a full image needs many cells."""
    strides, factor = _strides(base), 1.0
    scales = {scale for stage in ("train", "val") for scale in pipelines.scales_of(base, stage)}

    def cells(size: pipelines.Sides) -> int:
        width, height = pipelines.smallest_batch(base, size)
        return sum(math.ceil(width / stride) * math.ceil(height / stride) for stride in strides)

    for size, queries in needs:
        while min(cells(scale.enlarged(factor).applied_to(size)) for scale in scales) < queries:
            factor += GROWTH
    return factor
