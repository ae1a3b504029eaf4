"""Run a detector on an image's tiles, a batch at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from mmdino.models.batching import batch_limit, joined, runs, shape_of, treats_images_alone
from mmdino.models.pairing import Scored
from mmdino.models.tiling.grid import Tiles
from mmdino.models.tiling.merging import merge, tile_view, whole_view

LEAST_SCORE = 0.01  # each tile fills its quota with noise, which would be most of a large result
Detect = Callable[[Tensor, list[DetDataSample]], list[InstanceData]]


def _scored(found: InstanceData) -> Scored:
    kept = found.cpu()[found.scores.cpu() > LEAST_SCORE]
    return kept.bboxes.float(), kept.scores.float(), kept.labels


def by_tiles(
    model: Any, detect: Detect, image: Tensor, sample: DetDataSample, tiles: Tiles
) -> InstanceData:
    """`image` is the resized whole, as a batch of one. Boxes are in the original's pixels."""
    windows = torch.from_numpy(tiles.windows).float()
    places, is_alone = np.ndindex(windows.shape[:2]), treats_images_alone(model)
    views = [whole_view(windows, _scored(*detect(image, [sample])))] if tiles.whole else []
    for run in runs(
        map(tiles.batch_of, tiles.windows.reshape(-1, 4)),
        shape_of,
        lambda first: batch_limit(first["inputs"][0], image.device) if is_alone else 1,
    ):
        batch = model.data_preprocessor(joined(run), False)
        for found in detect(batch["inputs"], batch["data_samples"]):
            views.append(tile_view(windows, next(places), _scored(found)))
    corners, scores, labels = merge(views, model.bbox_head.detection.one_label_per_box)
    return InstanceData(bboxes=corners, scores=scores, labels=labels).to(image.device)
