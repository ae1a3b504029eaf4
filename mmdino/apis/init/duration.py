"""About how long a config will train on this machine, from a few timed steps."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.model import MomentumAnnealingEMA
from mmengine.optim import OptimWrapper
from mmengine.registry import DefaultScope

from mmdino import zoo
from mmdino.apis.benchmark.timing import timed
from mmdino.apis.benchmark.workload import make_batch
from mmdino.apis.init.layouts import Split
from mmdino.apis.init.presets import is_real_time
from mmdino.apis.init.sizes import Sizes
from mmdino.apis.init.survey import Survey
from mmdino.data.image_files import path_of
from mmdino.registry import OPTIMIZERS
from mmdino.utils.precision import usable_precision

Step = Callable[[Any], Any]
SAMPLES = 24  # images to load, for their sizes and their cost
LOADING_BUDGET = 0.5  # seconds for each split
QUICK = 0.5  # seconds; a step that would take longer is worked out, and not run
TINY = (64, 64)  # an image whose step has little but the fixed costs
MOST_BOXES = 200  # in an image of a timed step
BACKWARD = 3  # a pixel's cost in training, over its cost in inference


class Load(NamedTuple):
    """The mean batch of a data loader."""

    images: int
    channels: int
    size: tuple[float, float]  # (height, width)
    boxes: float  # in an image
    seconds: float  # to read and resize it in one process
    workers: int

    @property
    def pixels(self) -> float:
        return self.images * math.prod(self.size)


def _sample(loader: Any, split: Split) -> Load:
    images = split.annotations.images
    with DefaultScope.overwrite_default_scope("mmdet"):
        pipeline = Compose(loader.dataset.pipeline)
    shapes, start = [], time.perf_counter()
    for index in np.random.default_rng(0).integers(len(images), size=SAMPLES):
        path = path_of(images[index], str(split.images))
        channels, *sides = pipeline({"img_path": path, "instances": []})["inputs"].shape
        shapes.append(sorted(sides))
        if (seconds := time.perf_counter() - start) > LOADING_BUDGET:
            break
    # A batch is padded to its largest image, and the transformer skips that padding.
    padded = np.max([np.roll(shapes, n, 0) for n in range(loader.batch_size)], 0)
    height, width = np.sqrt(np.square([shapes, padded]).mean((0, 1)))
    boxes = sum(len(image.boxes) for image in images) / len(images)
    seconds *= loader.batch_size / len(shapes)
    return Load(loader.batch_size, channels, (height, width), boxes, seconds, loader.num_workers)


class Estimate(NamedTuple):
    seconds: float
    is_least: bool  # because the images have more boxes than were timed


def _time(step: Step, load: Load, size: Sequence[float], device: torch.device) -> float:
    height, width = (max(round(side), least) for side, least in zip(size, TINY, strict=True))
    boxes = min(math.ceil(load.boxes), MOST_BOXES)
    batch = make_batch(0, [(height, width)] * load.images, classes=1, boxes=boxes)
    batch["inputs"] = [image[: load.channels] for image in batch["inputs"]]
    return timed(lambda: step(batch), device)


def _in_full(step: Step, load: Load, predicted: float, device: torch.device) -> float:
    """Measured if that is quick, twice, since the first step at a size also plans its kernels."""
    if predicted > QUICK:
        return predicted
    return min(_time(step, load, load.size, device) for _ in range(2))


def _with_loading(seconds: float, load: Load, device: torch.device) -> float:
    """Workers load beside the step. On a CPU they take their share of its cores."""
    shared = load.seconds / torch.get_num_threads() if device.type == "cpu" else 0
    return max(seconds + shared, load.seconds / max(load.workers, 1))


def estimate(config: Config, data: Survey, sizes: Sizes, device: torch.device) -> Estimate:
    """The training steps and validations, from the real model with random weights.

    A step has a fixed cost, which a tiny image shows, and a cost for each pixel, which two sizes
    of inference show.
    """
    training, validation = (
        _sample(config[f"{stage}_dataloader"], data.splits[stage]) for stage in ("train", "val")
    )
    if tiling := sizes.tiling:
        training = training._replace(boxes=min(training.boxes, tiling.most_boxes / 2))
    model = zoo.build(config.model).to(device).eval()
    if device.type == "cpu" and (hook := config.default_hooks.get("precision")):
        model.precision = usable_precision(hook.get("precision", "bfloat16"), device)[0]
    infer = torch.no_grad()(model.val_step)
    quarter, half = ([side / divisor for side in validation.size] for divisor in (4, 2))
    _, short, long = (_time(infer, validation, s, device) for s in (TINY, quarter, half))
    per_pixel = max(long - short, 0) / (validation.pixels * (1 / 4 - 1 / 16))
    inference = _in_full(infer, validation, long + per_pixel * validation.pixels * 3 / 4, device)

    optimizer = OPTIMIZERS.build({**config.optim_wrapper.optimizer, "params": model.parameters()})
    wrapper = OptimWrapper(optimizer, clip_grad=config.optim_wrapper.clip_grad)
    average = MomentumAnnealingEMA(model.train())

    def train(batch: Any) -> None:
        model.train_step(batch, wrapper)
        average.update_parameters(model)

    _, fixed = (_time(train, training, TINY, device) for _ in range(2))
    if is_real_time(config.model):
        # Its inference folds the norms and branches that training runs, so it is no guide.
        half = [side / 2 for side in training.size]
        long = min(_time(train, training, half, device) for _ in range(2))
        tiny_share = math.prod(TINY) / math.prod(training.size)
        predicted = fixed + max(long - fixed, 0) * (1 - tiny_share) / max(1 / 4 - tiny_share, 0.1)
    else:
        per_pixel = max(inference - short, 0) / (validation.pixels * (1 - 1 / 16))
        predicted = fixed + BACKWARD * per_pixel * training.pixels
    step = _in_full(train, training, predicted, device)

    batches = len(data.splits["val"].annotations.images) / validation.images
    seconds = sizes.steps * _with_loading(step, training, device)
    inference *= tiling.windows if tiling else 1
    validations = math.ceil(sizes.epochs / sizes.interval)
    seconds += validations * batches * _with_loading(inference, validation, device)
    return Estimate(seconds, training.boxes > MOST_BOXES)
