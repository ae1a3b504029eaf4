"""Edit a preset's image pipelines: their colour, flip and sizes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mmcv.image import rescale_size
from mmengine.config import Config

from mmdino.apis.detect.pipelines import test_steps
from mmdino.data.augmentation.batches import STRIDE, BatchResize

Sides = tuple[int, ...]  # (width, height)
STAGES = ("train", "val", "test")


class Scale(NamedTuple):
    """What a resizing step does."""

    sides: Sides  # unless it stretches, bounds on the longer and the shorter side, in either order
    stretches: bool

    def enlarged(self, factor: float) -> "Scale":
        """The models that take stretched images need whole cells of their coarsest map."""
        unit = STRIDE if self.stretches else 1
        return self._replace(sides=tuple(unit * math.ceil(s * factor / unit) for s in self.sides))

    def applied_to(self, size: Sides) -> Sides:
        return self.sides if self.stretches else rescale_size(size, self.sides)


def _pipelines(config: Config) -> list[list[Any]]:
    """The data sets', and the named ones that a user's config may build on."""
    own = [config[f"{stage}_dataloader"].dataset.pipeline for stage in STAGES]
    return [*own, config.train_pipeline, config.test_pipeline]


def _steps(pipeline: Sequence[Any]) -> Iterator[Any]:
    """Also those inside a wrapper, such as RandomChoice."""
    for step in pipeline:
        if isinstance(step, Mapping):
            yield step
            yield from _steps(step.get("transforms") or ())
        else:
            yield from _steps(step)


def _all_steps(config: Config) -> list[Any]:
    """Pipelines share some, and each must be edited once."""
    return list({id(step): step for step in _steps(_pipelines(config))}.values())


def _stretches(step: Any) -> bool:
    return str(step["type"]).endswith("Resize") and not step.get("keep_ratio")


def scales_of(config: Config, stage: str) -> list[Scale]:
    steps = _steps(config[f"{stage}_dataloader"].dataset.pipeline)
    return [
        Scale(tuple(sides), _stretches(step))
        for step in steps
        if step["type"].endswith("Resize")
        for sides in step.get("scales") or [step["scale"]]
    ]


def smallest_batch(config: Config, size: Sides) -> Sides:
    """The least that images of this size may become, in a batch of a multi-scale stage."""
    augments = config.default_hooks.get("stages", {}).get("batch_augments", {})
    if not (options := augments.get("multi_scale")):
        return size
    return BatchResize(**{key: x for key, x in options.items() if key != "type"}).sizes(*size)[0]


def stretch_of(config: Config) -> Sides | None:
    """The one size that a model's test images get, if there is one."""
    stretches = [s.get("scale") for s in _steps(test_steps(config)) if _stretches(s)]
    sides = stretches[-1] if stretches else None
    return (sides, sides) if isinstance(sides, int) else sides


def stretch_to(config: Config, sides: Sides) -> None:
    (old,), new = scales_of(config, "val"), Scale(sides, True).enlarged(1)
    enlarge(config, max(new.sides) / max(old.sides))  # for the steps before the stretch
    for step in filter(_stretches, _all_steps(config)):
        step["scale"] = new.sides


def is_grey(config: Config) -> bool:
    return any(str(s.get("color_type")).startswith("grayscale") for s in _steps(test_steps(config)))


def _remove(config: Config, kind: str) -> None:
    inner = [step["transforms"] for step in _all_steps(config) if step["type"] == "mmdino.InStage"]
    for pipeline in (*_pipelines(config), *inner):
        pipeline[:] = [step for step in pipeline if step["type"] != kind]


def load_as_grey(config: Config) -> None:
    for pipeline in _pipelines(config):
        pipeline[0]["color_type"] = "grayscale"
    _remove(config, "Expand")  # mmdet's zoom-out fails on an image with no axis of channels


def remove_flip(config: Config) -> None:
    _remove(config, "RandomFlip")


def enlarge(config: Config, factor: float) -> None:
    for step in _all_steps(config):
        for key in step.keys() & {"scale", "crop_size"}:
            step[key] = Scale(step[key], _stretches(step)).enlarged(factor).sides
        if "scales" in step:
            step["scales"] = [Scale(s, False).enlarged(factor).sides for s in step["scales"]]
