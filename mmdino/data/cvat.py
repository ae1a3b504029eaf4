"""Where CVAT's exports mean something other than COCO does."""

import math
from typing import Any

from mmdino.data.annotations import Box

BLANK_LICENSES = [{"name": "", "id": 0, "url": ""}]


def is_cvat(content: dict[str, Any]) -> bool:
    """CVAT names itself nowhere, but writes a blank licence and an `occluded` for every shape."""
    first = (content.get("annotations") or [None])[0]
    attributes = first.get("attributes") if isinstance(first, dict) else None
    has_occluded = isinstance(attributes, dict) and "occluded" in attributes
    return has_occluded or content.get("licenses") == BLANK_LICENSES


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
