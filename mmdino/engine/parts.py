"""Ways into a runner that its hooks share."""

from collections.abc import Iterator
from typing import Any

from mmengine.runner import BaseLoop, Runner

STAGES = ("train", "val", "test")


def built_loops(runner: Runner) -> dict[str, Any]:
    """The loops of this run. The runner's public properties would build the others too."""
    loops = {stage: getattr(runner, f"_{stage}_loop") for stage in STAGES}
    return {stage: loop for stage, loop in loops.items() if isinstance(loop, BaseLoop)}


def detector_of(runner: Runner) -> Any:
    model = runner.model
    while hasattr(model, "module"):  # of DDP, or of test-time augmentation
        model = model.module
    return model


def wrapped(dataset: Any) -> list[Any]:
    inner = getattr(dataset, "dataset", None)
    return list(getattr(dataset, "datasets", [] if inner is None else [inner]))


def leaves(dataset: Any) -> Iterator[Any]:
    """The data sets inside any wrappers, such as RepeatDataset."""
    if not wrapped(dataset):
        yield dataset
    for inner in wrapped(dataset):
        yield from leaves(inner)
