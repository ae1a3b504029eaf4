"""Augment a whole batch on its device. Each takes and gives (B, 3, height, width) and B samples."""

import math
import random
from typing import Annotated, Literal

import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdino.config.options import Bounds, Count, Share, checked
from mmdino.records import Size
from mmdino.registry import MODELS

Samples = list[DetDataSample]
STRIDE = 32
INSTANCES = "gt_instances", "ignored_instances"
SHAPES = "img_shape", "pad_shape", "batch_input_shape"
Half = Annotated[float, Bounds(0, 0.5)]


@MODELS.register_module()
class BatchResize(nn.Module):
    """Gives the batch a random size near its own, whose sides are multiples of 32.

    A rectangle keeps its aspect as nearly as such sides allow.

    Args:
        spread: The longer side changes by at most this share: 640 becomes 480, 512, ... or 800.
        repeats: How many times as likely as any other its own size is.
        mode: The interpolation. The authors' is "nearest".
    """

    @checked()
    def __init__(
        self,
        spread: Half = 0.25,
        repeats: Count = 1,
        mode: Literal["nearest", "bilinear"] = "nearest",
    ) -> None:
        super().__init__()
        self.spread, self.repeats, self.mode = spread, repeats, mode

    def sizes(self, height: int, width: int) -> list[Size]:
        """All that it draws from, the smallest first."""
        longer = max(height, width)
        cells = math.ceil(longer / STRIDE)
        reach = int(cells * self.spread)
        counts = sorted([*range(cells - reach, cells + reach + 1), *[cells] * (self.repeats - 1)])

        def side(old: int, count: int) -> int:
            return STRIDE * max(1, round(count * old / longer))

        return [(side(height, count), side(width, count)) for count in counts]

    def forward(self, images: Tensor, samples: Samples) -> tuple[Tensor, Samples]:
        old = images.shape[2], images.shape[3]
        new = random.choice(self.sizes(*old))
        if new == old:
            return images, samples
        factors = images.new_tensor([new[1] / old[1], new[0] / old[0]] * 2)
        for sample in samples:
            for key in SHAPES:
                # Rounded up, so that no box leaves its image.
                sides = (math.ceil(sample.get(key)[i] * new[i] / old[i]) for i in (0, 1))
                sample.set_metainfo({key: tuple(sides)})
            for instances in filter(None, map(sample.get, INSTANCES)):
                instances.bboxes = instances.bboxes * factors
        return F.interpolate(images, new, mode=self.mode), samples


@MODELS.register_module()
class BatchMixup(nn.Module):
    """DEIM's mixup: blends each image with the one before it, and keeps the boxes of both.

    Args:
        prob: The share of batches that it changes. It leaves a batch of one image alone.
        spread: An image's own share of the blend is within this much of a half.
    """

    @checked()
    def __init__(self, prob: Share = 0.5, spread: Half = 0.05) -> None:
        super().__init__()
        self.prob, self.spread = prob, spread

    def forward(self, images: Tensor, samples: Samples) -> tuple[Tensor, Samples]:
        if len(samples) < 2 or random.random() >= self.prob:
            return images, samples
        mixed = [sample.new() for sample in samples]
        for index, sample in enumerate(mixed):
            other = samples[index - 1]
            for key in SHAPES:
                sample.set_metainfo({key: tuple(map(max, sample.get(key), other.get(key)))})
            for key in set(INSTANCES).intersection(sample.keys()):
                setattr(sample, key, InstanceData.cat([sample.get(key), other.get(key)]))
        share = 0.5 + random.uniform(-self.spread, self.spread)
        return images.roll(1, 0).lerp_(images, share), mixed
