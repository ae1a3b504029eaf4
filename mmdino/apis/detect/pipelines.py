"""Which of a config's pipelines prepares an image for detection."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config

from mmdino.errors import InputError


def _steps_of(dataset: Mapping[str, Any]) -> list[Any]:
    inner = dataset.get("dataset") or next(iter(dataset.get("datasets") or ()), None)
    return [*(_steps_of(inner) if inner else ()), *(dataset.get("pipeline") or ())]


def _colours(steps: list[Any]) -> str:
    return str(steps[0].get("color_type", "color")).removesuffix("_ignore_orientation")


def _resizes(step: Any) -> Iterator[dict[str, Any]]:
    """Each resizing within a training step, fixed at its largest size."""
    if isinstance(step, list):
        yield from (resize for inner in step for resize in _resizes(inner))
    elif isinstance(step, Mapping) and "Resize" in str(step.get("type")):
        scale = step.get("scales") or step.get("scale")
        if scale is not None:
            is_choice = isinstance(scale, list | tuple) and isinstance(scale[0], list | tuple)
            largest = tuple(max(scale, key=min)) if is_choice else scale
            yield {"type": "Resize", "scale": largest, "keep_ratio": step.get("keep_ratio", False)}
    elif isinstance(step, Mapping):
        yield from _resizes(step.get("transforms"))


def test_steps(config: Config) -> list[Any]:
    """The test pipeline, or validation's, or else one made from training's."""
    test, val, train = (
        _steps_of((config.get(f"{stage}_dataloader") or {}).get("dataset") or {})
        for stage in ("test", "val", "train")
    )
    candidates = [steps for steps in (test, val, config.get("test_pipeline")) if steps]
    if "work_dir" in config and train:
        # A run may have left its base's test pipeline as it was, for images of another kind.
        alike = [steps for steps in candidates if _colours(steps) == _colours(train)]
        candidates = alike or [[train[0], *list(_resizes(train))[-1:], {"type": "PackDetInputs"}]]
    if not candidates:
        raise InputError(f"{config.filename} has no test_dataloader to say how images are resized.")
    return copy.deepcopy(list(candidates[0]))
