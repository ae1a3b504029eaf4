"""Edit a test pipeline: the size that the network sees, and whether it sees tiles."""

import copy
from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

from mmengine.config import Config

from mmdino.errors import InputError
from mmdino.models.tiling.grid import Sides

Size = int | Sequence[int]  # a side, or (width, height)
Tile = Size | bool | None  # True for the usual size, False for none, and None as the model has it
COCO_IMAGE = (640, 640)  # what published models were trained on
MOST_SHRINKING = 2  # of a tile of the usual size, on its way into the network
SIDES = range(32, 8192 + 1)


def step_name(step: Any) -> str:
    kind = step.get("type", "") if isinstance(step, Mapping) else ""
    return str(getattr(kind, "__name__", kind)).rpartition(".")[2]


def sides_of(size: Size, name: str) -> Sides:
    sides = tuple(size) if isinstance(size, Sequence) else (size, size)
    if len(sides) != 2 or not all(isinstance(side, Integral) and side in SIDES for side in sides):
        raise InputError(
            f"{name} is {size!r}, but must be a side or (width, height), of {SIDES[0]} to "
            f"{SIDES[-1]} pixels."
        )
    return int(sides[0]), int(sides[1])


def untiled(steps: Sequence[Any]) -> tuple[list[Any], dict[str, Any] | None]:
    """The steps with no `Tiled` around them, and its options if it was there."""
    if not steps or step_name(steps[-1]) != "Tiled":
        return list(steps), None
    options = dict(steps[-1])
    return [*steps[:-1], *options.pop("transforms")], options


def tiled(steps: Sequence[Any], options: Mapping[str, Any] | None) -> list[Any]:
    if options is None:
        return list(steps)
    return [steps[0], {"type": "mmdino.Tiled", **options, "transforms": list(steps[1:])}]


def _resizes(steps: Sequence[Any]) -> list[Any]:
    return [step for step in steps if step_name(step).endswith("Resize") and step.get("scale")]


def _resized(steps: list[Any], sides: Sides) -> list[Any]:
    """A pipeline that keeps an image's shape fits it within `sides`, either way round."""
    resizes = _resizes(steps)
    if len(resizes) > 1 or any(step.get("size") for step in steps):
        raise InputError(
            "The test pipeline has several sizes, so one cannot take their place. Edit its config."
        )
    if not resizes:
        return [steps[0], {"type": "Resize", "scale": sides, "keep_ratio": True}, *steps[1:]]
    if not resizes[0].get("keep_ratio") and (sides[0] % 32 or sides[1] % 32):
        raise InputError(
            "This model's sides must be multiples of 32, and {}x{} is not.".format(*sides)
        )
    resizes[0]["scale"] = sides
    return steps


def usual_tile(config: Config, steps: Sequence[Any]) -> Sides:
    """Objects look as they did in training in a tile that is as large as training's images."""
    width, height = config.get("image_size") or COCO_IMAGE
    scales = [step["scale"] for step in _resizes(steps)]
    longest = max(sides_of(scales[-1], "Resize's scale")) if scales else max(width, height)
    factor = min(1, MOST_SHRINKING * longest / max(width, height))
    return max(SIDES[0], round(width * factor)), max(SIDES[0], round(height * factor))


def with_view(config: Config, steps: Sequence[Any], size: Size | None, tile: Tile) -> list[Any]:
    """A copy of `steps`, which are one of `config`'s test pipelines."""
    flat, options = untiled(copy.deepcopy(list(steps)))
    if size is not None:
        flat = _resized(flat, sides_of(size, "size"))
    if tile is False:
        options = None
    elif tile is True:
        options = options or {"size": usual_tile(config, flat)}
    elif tile is not None:
        options = (options or {}) | {"size": sides_of(tile, "tile")}
    return tiled(flat, options)
