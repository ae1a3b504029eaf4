"""LabelMe's JSON, which AnyLabeling writes too."""

import json
import math
from collections import defaultdict
from collections.abc import Hashable
from reprlib import repr as brief
from typing import Any

from mmdino.data.fields import as_class, as_number, as_size
from mmdino.data.formats.files import read_text
from mmdino.data.formats.label import ENCLOSED, Label, box_around
from mmdino.errors import InputError

Point = tuple[float, float]
NO_AREA = ("point", "points", "line", "linestrip")
NO_CLASS = ("__ignore__", "_background_")


def read_labelme(path: str) -> Label:
    text = read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {path} as JSON: {error}.") from error
    if not (isinstance(content, dict) and isinstance(content.get("shapes"), list)):
        raise InputError(f"{path} is not in LabelMe's format: it has no list of 'shapes'.")
    objects: dict[tuple[str, bool, Hashable], list[Point]] = defaultdict(list)
    remarks, place = [], "the image's size"
    try:
        size = as_size(content.get("imageWidth"), content.get("imageHeight"))
        for index, shape in enumerate(content["shapes"]):
            place = f"shapes[{index}]"
            if not (isinstance(shape, dict) and "points" in shape and shape.get("label", "") != ""):
                raise ValueError("it needs a 'label' and 'points'")
            name, kind = as_class(shape["label"]), shape.get("shape_type") or "polygon"
            if kind in NO_AREA:
                remarks.append("Left out {}, as points and lines have no box")
            elif name in NO_CLASS:
                remarks.append(f"Left out {{}} labelled {name}")
            else:
                # A group is the pieces of one object, but a rectangle is already a whole one.
                group = shape.get("group_id") if kind != "rectangle" else None
                key = name, shape.get("difficult") is True, index if group is None else str(group)
                remarks += [ENCLOSED] * (kind != "rectangle")
                remarks += ["Joined {} to another of the same group_id"] * (key in objects)
                objects[key] += _outline(kind, shape["points"])
    except (ValueError, OverflowError) as error:
        raise InputError(f"{path}, {place}: {error}.") from error
    boxes = [
        box_around(name, [x for x, _ in points], [y for _, y in points], difficult)
        for (name, difficult, _), points in objects.items()
    ]
    return Label(boxes, size, str(content.get("imagePath") or ""), remarks)


def _outline(kind: Any, listed: Any) -> list[Point]:
    is_list = isinstance(listed, list) and len(listed) >= 2
    if not (is_list and all(isinstance(point, list) and len(point) == 2 for point in listed)):
        raise ValueError(f"{brief(listed)} is not two or more points")
    points = [(as_number(x), as_number(y)) for x, y in listed]
    if kind != "circle":
        return points
    (x, y), radius = points[0], math.dist(*points[:2])
    return [(x - radius, y - radius), (x + radius, y + radius)]
