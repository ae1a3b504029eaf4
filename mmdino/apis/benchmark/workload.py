"""Made-up batches whose sizes and box counts vary as COCO's do. A step's number is its seed."""

from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmdino.records import Size

Batch = dict[str, list[Any]]
PHOTO_FORMATS = (4 / 3, 4 / 3, 3 / 2, 3 / 2, 1.504, 16 / 9, 5 / 4)
LONG_SIDE = 1333 / 800  # the most, over the short side
MOST_BOXES = 63


def box_count(rng: np.random.Generator) -> int:
    """Log-normal, with COCO's median of 4 and mean of about 7."""
    return min(MOST_BOXES, round(rng.lognormal(np.log(4), 1.08)))


def _size(short: float, aspect: float, largest_short: int, upright: bool) -> Size:
    short = min(short, largest_short * LONG_SIDE / aspect)
    sides = round(short), round(short * aspect)
    return (sides[1], sides[0]) if upright else sides


def inference_sizes(step: int, images: int, short: int) -> list[Size]:
    rng = np.random.default_rng([0, step])
    upright = rng.random() < 0.25
    return [_size(short, rng.choice(PHOTO_FORMATS), short, upright) for _ in range(images)]


def training_sizes(step: int, images: int, short: int) -> list[Size]:
    """As DETR's augmentation gives: eleven scales, and half of the images cropped first."""
    rng = np.random.default_rng([1, step])
    upright = rng.random() < 0.25
    aspects = (
        rng.choice(PHOTO_FORMATS) if rng.random() < 0.5 else rng.uniform(1, 1.5)
        for _ in range(images)
    )
    return [_size(short * rng.integers(15, 26) / 25, a, short, upright) for a in aspects]


def make_batch(step: int, sizes: list[Size], classes: int, boxes: int | None = None) -> Batch:
    """What a data loader would give."""
    rng = np.random.default_rng([2, step])
    batch: Batch = {"inputs": [], "data_samples": []}
    for height, width in sizes:
        count = box_count(rng) if boxes is None else boxes
        extent = np.exp(rng.uniform(np.log(0.03), np.log(0.7), (count, 2)))
        low = rng.random((count, 2)) * (1 - extent)
        truth = InstanceData(
            bboxes=torch.tensor(np.hstack([low, low + extent]) * ([width, height] * 2)).float(),
            labels=torch.from_numpy(rng.integers(classes, size=count)),
        )
        meta = {"img_shape": (height, width), "ori_shape": (height, width), "scale_factor": (1, 1)}
        batch["inputs"].append(torch.from_numpy(rng.integers(0, 256, (3, height, width), np.uint8)))
        batch["data_samples"].append(DetDataSample(gt_instances=truth, metainfo=meta))
    return batch
