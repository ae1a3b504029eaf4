"""Put images of one size through a model together, which is quicker and changes no result."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from mmdino.compat.module_hooks import has_global_hooks, unhooked_parts
from mmdino.compat.torch_ops import BatchNorm

Batch = dict[str, list[Any]]  # `inputs` and `data_samples`, as a data loader gives them
Item = TypeVar("Item")
LIBRARIES = {"torch", "torchvision", "timm", "mmengine", "mmcv", "mmdet", "mmdino"}
# A CPU's batch should stay in its caches, and a GPU's should fill it.
CPU_PIXELS, GPU_PIXELS, MOST_IMAGES = 900_000, 6_000_000, 16


def treats_images_alone(model: nn.Module) -> bool:
    """A user's own module or hook may mix a batch's images, or count on being given one."""
    return not has_global_hooks() and all(
        type(module).__module__.partition(".")[0] in LIBRARIES
        and unhooked_parts(module) is not None
        and "forward" not in vars(module)
        and not module.training
        and not (isinstance(module, BatchNorm) and module.running_mean is None)
        for module in model.modules()
    )


def batch_limit(image: Tensor, device: torch.device) -> int:
    """How many such (channels, height, width) images go into a batch."""
    pixels = CPU_PIXELS if device.type == "cpu" else GPU_PIXELS
    return max(1, min(MOST_IMAGES, pixels // (image.shape[-2] * image.shape[-1])))


def shape_of(batch: Batch) -> Hashable | None:
    """What batches must share to be joined with no padding. None if this one is to go alone."""
    shapes = {getattr(image, "shape", None) for image in batch["inputs"]}
    is_tiled = any("tiles" in sample for sample in batch["data_samples"])
    return shapes.pop() if len(shapes) == 1 and not is_tiled else None


def joined(batches: Sequence[Batch]) -> Batch:
    return {key: [part for batch in batches for part in batch[key]] for key in batches[0]}


def runs(
    items: Iterable[Item], key: Callable[[Item], Hashable | None], limit: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Neighbours with one key, up to the first's `limit`. A full run waits for no further item."""
    run: list[Item] = []
    for item in items:
        if run and key(item) != key(run[0]):
            yield run
            run = []
        run.append(item)
        if key(item) is None or len(run) >= limit(run[0]):
            yield run
            run = []
    if run:
        yield run
