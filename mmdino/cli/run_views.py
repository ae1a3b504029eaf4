"""`--tta`: make a config test several views of each image, and merge their detections."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmengine.config import Config

from mmdino.apis.detect.views import Size, Tile, step_name, untiled, with_view
from mmdino.apis.init.mirroring import mirrored_classes
from mmdino.cli.safeguards import is_ours
from mmdino.config.datasets import datasets_of
from mmdino.errors import InputError, some

Step = dict[str, Any]
ZOOMS = 1.0, 0.9, 1.1
STRIDE = 32
FOR_MERGING = "ori_shape", "flip", "flip_direction"
UNFLIPPED = {"type": "RandomFlip", "prob": 0.0}  # it records that the view is not flipped
OURS = {"type": "mmdino.FusionTTAModel"}
STOCK = {  # as in mmdet's own test tool
    "type": "DetTTAModel",
    "tta_cfg": {"nms": {"type": "nms", "iou_threshold": 0.5}, "max_per_img": 100},
}
# Transforms that flip, by the direction that they have unless they name one.
FLIPS = {
    "RandomFlip": "horizontal",
    "HorizontalFlip": "horizontal",
    "RandomHorizontalFlip": "horizontal",
    "VerticalFlip": "vertical",
    "RandomVerticalFlip": "vertical",
}

RANDOM_SIZES = "RandomChoiceResize", "RandomResize", "RandomShortestSize"
NO_VIEWS = (
    "--tta adds nothing here: the config's training neither flips images nor varies their size, so "
    "other views would lower the score. A tta_pipeline in the config can still ask for some."
)


def set_view(config: Config, size: Size | None, tile: Tile, tta: bool) -> None:
    """Give the test pipelines another size, or tiles."""
    for dataset in datasets_of(config, "test"):
        if size is not None or tile is not None:
            dataset.pipeline = with_view(config, dataset.pipeline, size, tile)
        if tta and untiled(dataset.get("pipeline") or ())[1]:
            raise InputError("--tta cannot go with tiles. Leave it out, or add --no-tile.")


def add_views(config: Config) -> str | None:
    """Use the config's `tta_pipeline` and `tta_model`, or else vary what training varies.

    Returns a line for the log, or None if there is no view to add.
    """
    if "module" in config.model:
        raise InputError(
            f"{config.filename} is of a test with --tta, and has its views. Leave the flag out."
        )
    own, flips = config.get("tta_pipeline"), _trained_flips(config)
    # A DETR that has seen one size misplaces its boxes at any other.
    knows_sizes = any(
        step_name(step) in RANDOM_SIZES for step in _parts(config.get("train_dataloader"))
    )
    if not (own or flips or knows_sizes):
        return None
    for dataset in datasets_of(config, "test"):
        steps = copy.deepcopy(own or _default_pipeline(dataset.pipeline, flips))
        dataset.pipeline = _fit_for_merging(steps)
    wrapper = config.get("tta_model") or (OURS if is_ours(config.model) else STOCK)
    config.model = {**wrapper, "module": config.model}
    if own:
        views = "the config's tta_pipeline"
    elif flips:
        views = f"each image and its flips ({some(flips)})"
    else:
        views = "each image at its size, a smaller and a larger one, as training flips none"
    return f"Test-time augmentation: {views}, merged by {step_name(wrapper)}."


def _parts(node: Any) -> Iterator[Any]:
    """Every dict in a part of a config, in the order of its text."""
    if isinstance(node, Mapping):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        yield from _parts(child)


def _trained_flips(config: Config) -> list[str]:
    """A flip that training leaves out may change an object's class, as it does for a left hand."""
    if not config.get("train_dataloader"):
        listed = (part.get("classes") or () for part in _parts(config.test_dataloader))
        names = [str(name) for classes in listed for name in classes]
        return [] if mirrored_classes(names) else ["horizontal"]
    flips = []
    for step in _parts(config.train_dataloader):
        if step_name(step) in FLIPS:
            directions = step.get("direction", FLIPS[step_name(step)])
            directions = [directions] if isinstance(directions, str) else directions
            chances = step.get("prob", step.get("p", 1))
            chances = chances if isinstance(chances, list) else [chances] * len(directions)
            flips += [way for way, chance in zip(directions, chances, strict=False) if chance]
    return list(dict.fromkeys(flips))


def _default_pipeline(steps: Sequence[Step], flips: Sequence[str]) -> list[Step]:
    """The flip comes straight after loading, so no padding is flipped and no true box either."""
    load, *rest = steps
    if any(step_name(step) == "TestTimeAug" for step in rest):
        return list(steps)
    if flips:
        flipped = ({"type": "RandomFlip", "prob": 1.0, "direction": way} for way in flips)
        stages = [[UNFLIPPED, *flipped], *([step] for step in rest)]
    else:
        views = [{"type": "Compose", "transforms": _zoomed(rest, z)} for z in ZOOMS]
        stages = [views]
    return [load, {"type": "TestTimeAug", "transforms": stages}]


def _zoomed(steps: Sequence[Step], zoom: float) -> list[Step]:
    # A model whose input has a fixed size may need its sides to be whole strides.
    is_fixed = any(s.get("size") or (s.get("scale") and not s.get("keep_ratio")) for s in steps)

    def times(side: int) -> int:
        unit = STRIDE if is_fixed and side % STRIDE == 0 else 1
        change = max(1, round(side * abs(zoom - 1) / unit)) * ((zoom > 1) - (zoom < 1))
        return max(unit, side + unit * change)

    zoomed, is_resized = copy.deepcopy(list(steps)), False
    for step in zoomed:
        resizes = "Resize" in step_name(step)
        key = "scale" if resizes else "size"
        if (resizes or step_name(step) == "Pad") and (size := step.get(key)):
            step[key] = times(size) if isinstance(size, int) else tuple(map(times, size))
        elif resizes and (factor := step.get("scale_factor")):
            is_one = isinstance(factor, int | float)
            step["scale_factor"] = factor * zoom if is_one else tuple(f * zoom for f in factor)
        is_resized |= resizes
    return zoomed if is_resized else [{"type": "Resize", "scale_factor": zoom}, *zoomed]


def _fit_for_merging(steps: list[Step]) -> list[Step]:
    """Each view must say how it was flipped, and must not have flipped its padding."""
    parts = [part for part in _parts(steps) if "type" in part]
    names = list(map(step_name, parts))
    if "TestTimeAug" not in names:
        raise InputError("tta_pipeline has no TestTimeAug step, which makes the views.")
    for part in parts:
        if "meta_keys" in part:
            part["meta_keys"] = tuple(dict.fromkeys([*part["meta_keys"], *FOR_MERGING]))
    if "RandomFlip" not in names:
        return [steps[0], UNFLIPPED, *steps[1:]]
    if pads := [name for name in names[: names.index("RandomFlip")] if name.endswith("Pad")]:
        raise InputError(
            f"tta_pipeline flips after its {pads[0]}, so the flipped boxes would be off by the "
            "padding. Put RandomFlip first."
        )
    return steps
