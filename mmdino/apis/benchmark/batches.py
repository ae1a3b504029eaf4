"""A model's inputs for each step. Every model gets the same images, at its own sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from mmdet.structures.mask import BitmapMasks
from mmengine.structures import InstanceData

from mmdino.apis.benchmark import workload
from mmdino.apis.benchmark.sizes import Shape
from mmdino.apis.benchmark.workload import Batch
from mmdino.apis.detect.images import Preparation
from mmdino.data.scoring import Split
from mmdino.records import Size

PHOTO_SIDE = 480  # the short one, as in most of COCO
Pending = Callable[[], Batch]  # does the part of the preparation that is timed


def _joined(batches: Sequence[Batch]) -> Batch:
    return {key: [item for batch in batches for item in batch[key]] for key in batches[0]}


def add_masks(batch: Batch) -> None:
    """Each box filled, for a model that cannot train without masks."""
    for image, sample in zip(batch["inputs"], batch["data_samples"], strict=True):
        boxes = sample.gt_instances.bboxes.long().tolist()
        masks = np.zeros((len(boxes), *image.shape[1:]), np.uint8)
        for mask, (left, top, right, bottom) in zip(masks, boxes, strict=True):
            mask[top : bottom + 1, left : right + 1] = 1
        sample.gt_instances.masks = BitmapMasks(masks, *image.shape[1:])


class MadeUpBatches:
    """Noise with the sizes and box counts of COCO's photos, as a data loader would give it."""

    def __init__(self, prepare: Preparation) -> None:
        self.prepare, self.shape = prepare, Shape.of(prepare)

    def _photos(self, step: int, sizes: Sequence[Size]) -> Batch:
        rng = np.random.default_rng([3, step])
        photos = (rng.integers(0, 256, (*size, 3), np.uint8) for size in sizes)
        return _joined([self.prepare(photo).batch for photo in photos])

    def example(self) -> Batch:
        return self._photos(0, [(PHOTO_SIDE, PHOTO_SIDE * 3 // 2)])

    def for_inference(self, step: int, images: int) -> Pending:
        batch = self._photos(step, workload.inference_sizes(step, images, PHOTO_SIDE))
        return lambda: batch

    def for_training(self, step: int, images: int, classes: int) -> Batch:
        sizes = workload.training_sizes(step, images, self.shape.short_side)
        batch = workload.make_batch(step, list(map(self.shape.accepted, sizes)), classes)
        batch["inputs"] = [image[: self.shape.channels] for image in batch["inputs"]]
        return batch


class RealBatches:
    """A split's images, in one shuffled order."""

    def __init__(self, prepare: Preparation, split: Split) -> None:
        self.prepare, self.shape, self.split = prepare, Shape.of(prepare), split
        self.order = np.random.default_rng(0).permutation(len(split.paths))

    def _chosen(self, step: int, images: int) -> list[int]:
        return self.order.take(range(step * images, (step + 1) * images), mode="wrap").tolist()

    def example(self) -> Batch:
        return self.prepare(self.split.paths[0]).batch

    def for_inference(self, step: int, images: int) -> Pending:
        """Reading and decoding a file is no part of a model, but resizing is."""
        paths = [self.split.paths[index] for index in self._chosen(step, images)]
        loaded = [self.prepare.load(path) for path in paths]
        return lambda: _joined([self.prepare.finish(image) for image in loaded])

    def for_training(self, step: int, images: int, classes: int) -> Batch:
        chosen, truth = self._chosen(step, images), self.split.truth
        batch = _joined([self.prepare(self.split.paths[index]).batch for index in chosen])
        for index, sample in zip(chosen, batch["data_samples"], strict=True):
            own = (truth.images == index) & ~truth.crowds
            scale: Any = np.tile(sample.get("scale_factor", (1, 1)), 2)
            # A step costs the same whichever classes its boxes have.
            sample.gt_instances = InstanceData(
                bboxes=torch.tensor(truth.corners[own] * scale).float().clamp(min=0),
                labels=torch.tensor(truth.labels[own] % classes),
            )
        return batch
