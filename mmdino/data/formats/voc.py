"""Pascal VOC's XML, as the devkit, LabelImg, CVAT and Roboflow write it."""

import math
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from mmdino.data import cvat
from mmdino.data.annotations import Box
from mmdino.data.fields import as_class, as_number, as_size
from mmdino.data.formats.files import read_bytes
from mmdino.data.formats.label import ENCLOSED, Label, box_between
from mmdino.errors import InputError


def read_voc(path: str) -> Label:
    content = read_bytes(path)
    try:
        root = fromstring(content.lstrip())
    except DefusedXmlException as error:
        raise InputError(f"{path} declares an XML entity, which is refused.") from error
    except (ParseError, ValueError, LookupError) as error:
        raise InputError(f"Cannot read {path} as XML in UTF-8: {error}.") from error
    if root.tag != "annotation":
        raise InputError(f"{path} is not in VOC's format: its root is not <annotation>.")
    boxes, remarks, place = [], [], "<size>"
    try:
        size = as_size(*(_text(root, f"size/{side}") for side in ("width", "height")))
        for number, entry in enumerate(root.findall("object"), 1):
            place = f"object {number}"
            box, degrees = _box(entry)
            boxes.append(cvat.enclosing(box, degrees) if degrees else box)
            remarks += [ENCLOSED] * bool(degrees)
    except ValueError as error:
        raise InputError(f"{path}, {place}: {error}.") from error
    return Label(boxes, size, _text(root, "filename"), remarks)


def _text(parent: Element, tag: str) -> str:
    return (parent.findtext(tag) or "").strip()


def _numbers(parent: Element, *tags: str) -> list[float]:
    texts = [_text(parent, tag) for tag in tags]
    if not all(texts):
        raise ValueError(f"it has no <{tags[texts.index('')]}>")
    return list(map(as_number, texts))


def _box(entry: Element) -> tuple[Box, float]:
    """The box, and the degrees by which it is turned about its centre."""
    if not (text := _text(entry, "name")):
        raise ValueError("it has no <name>")
    name, difficult = as_class(text), _text(entry, "difficult").lower() in ("1", "true")
    if (turned := entry.find("robndbox")) is not None:  # roLabelImg's
        x, y, w, h, angle = _numbers(turned, "cx", "cy", "w", "h", "angle")
        box = box_between(name, x - w / 2, y - h / 2, x + w / 2, y + h / 2, difficult)
        return box, math.degrees(angle) % 180
    if (corners := entry.find("bndbox")) is None:
        raise ValueError("it has no <bndbox>")
    # The devkit counts pixels from 1 and other tools from 0, and no file says which it does.
    left, top, right, bottom = _numbers(corners, "xmin", "ymin", "xmax", "ymax")
    attributes = {_text(a, "name"): _text(a, "value") for a in entry.iter("attribute")}
    degrees = cvat.rotation_of({"attributes": attributes})
    return box_between(name, left, top, right, bottom, difficult), degrees
