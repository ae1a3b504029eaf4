"""Where CVAT's exports mean something other than COCO does."""

import math
from typing import Any

from mmdino.data.annotations import Box


def is_one_object(entry: dict[str, Any]) -> bool:
    """Whether an entry with `iscrowd` is only a mask: COCO keeps RLE for crowds, so CVAT sets it.

    CVAT names itself nowhere in the file, but gives every shape the attribute `occluded`.
    """
    attributes = entry.get("attributes")
    is_cvat = isinstance(attributes, dict) and "occluded" in attributes
    return is_cvat and entry["attributes"].get("is_crowd") not in (True, "true", "1")


def rotation_of(entry: dict[str, Any]) -> float:
    """The degrees by which a rectangle was turned about its centre. Its `bbox` is unturned."""
    attributes = entry.get("attributes")
    # The box of a mask, as which an ellipse is exported, already encloses the turned shape.
    if not isinstance(attributes, dict) or isinstance(entry.get("segmentation"), dict):
        return 0
    try:
        degrees = float(attributes.get("rotation", 0))
    except (TypeError, ValueError):  # a user's own attribute of that name
        return 0
    return degrees % 180 if math.isfinite(degrees) else 0


def enclosing(box: Box, degrees: float) -> Box:
    x, y, width, height = box.xywh
    if min(width, height) <= 0:
        return box
    cos, sin = (round(abs(f(math.radians(degrees))), 12) for f in (math.cos, math.sin))
    across, down = width * cos + height * sin, width * sin + height * cos
    return box._replace(xywh=(x + (width - across) / 2, y + (height - down) / 2, across, down))
