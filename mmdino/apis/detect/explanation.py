"""How a model came to its best detections: the boxes of each layer, and the points sampled."""

import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw
from torch import Tensor

from mmdino.apis.drawing import DEFAULT_STYLE, Style, caption
from mmdino.apis.lettering import BLACK, WHITE, Colour, Tag, render
from mmdino.models.detectors.base import SetDetector
from mmdino.models.layers.deformable_attention import DeformableAttention
from mmdino.ops.reference import resolve
from mmdino.records import Size
from mmdino.utils.boxes import to_corners

PANEL_SIDE, FONT_SIZE, LINE_WIDTH = 640, 13, 2
_WATCHING = threading.Lock()  # torch numbers hooks with a counter that threads could race on


class Trace(NamedTuple):
    """Of one detection, with locations from 0 to 1."""

    label: int
    score: float
    corners: Tensor  # (steps, 4): the anchor if the model has one, then each layer's box
    points: Tensor  # (points, 3): x, y and weight in the last layer; none in a dense model
    has_anchor: bool

    def scaled(self, factors: Tensor) -> "Trace":
        """With every x and y multiplied by these two."""
        points = self.points * torch.cat([factors, torch.ones(1)])
        return self._replace(corners=self.corners * factors.repeat(2), points=points)


@torch.no_grad()
def trace(model: SetDetector, image: Tensor, size: Size) -> list[Trace]:
    """`image` is a normalised batch of one. The traces come best first."""
    anchors, points = [], [image.new_zeros(0, 3)]
    caller = threading.get_ident()  # other threads' passes through the model call the hooks too

    def watch_decoder(module: Any, inputs: Any, decoded: Any) -> None:
        if threading.get_ident() == caller and decoded.anchors is not None:
            anchors.append(decoded.anchors[:1])

    def watch_attention(module: DeformableAttention, inputs: Any) -> None:
        if threading.get_ident() != caller:
            return
        query, boxes, _, layout = inputs
        locations, weights = resolve(layout, *module.aim(query), boxes, module.points)
        points[0] = torch.cat([locations, weights[..., None]], -1).flatten(1, -2)

    attention = getattr(getattr(model.decoder, "layers", [None])[-1], "cross_attn", None)
    with _WATCHING, ExitStack() as hooks:
        hooks.enter_context(model.decoder.register_forward_hook(watch_decoder))
        if isinstance(attention, DeformableAttention):
            hooks.enter_context(attention.register_forward_pre_hook(watch_attention))
        layers = model.run(image, [size], None, all_layers=True).layers
    steps = to_corners(torch.cat([*anchors, layers.boxes]))[:, 0].cpu()
    _, scores, labels, queries = (
        part[0].tolist() for part in model.bbox_head.detect(layers, [size])
    )
    sampled, anchored = points[0].cpu(), bool(anchors)
    return [
        Trace(label, score, steps[:, query], sampled[query] if len(sampled) else sampled, anchored)
        for label, score, query in zip(labels, scores, queries, strict=True)
    ]


def draw_traces(
    pixels: NDArray[Any],
    traces: Sequence[Trace],
    names: Sequence[str],
    style: Style = DEFAULT_STYLE,
) -> Image.Image:
    """One dimmed panel a detection. The first has the legend."""
    image = Image.fromarray(pixels).convert("RGB").point(lambda value: value * 0.55)
    zoom = PANEL_SIDE / max(image.size)
    width, height = (max(1, round(side * zoom)) for side in image.size)
    image, columns = image.resize((width, height)), max(1, min(2, len(traces)))
    sheet = Image.new("RGB", (columns * width, max(1, math.ceil(len(traces) / columns)) * height))
    sheet.paste(image)
    for index, found in enumerate(traces):
        panel = image.copy()
        if index == 0:  # before the trace, so that it hides no box
            _draw_legend(panel, found)
        _draw_trace(panel, found)
        if style.labels:
            text = caption(names[found.label], found.label, found.score, FONT_SIZE, style)
            Tag(text, WHITE).draw(ImageDraw.Draw(panel), 0, 0)
        sheet.paste(panel, (index % columns * width, index // columns * height))
    return sheet


def _colours(found: Trace) -> list[Colour]:
    """Of each box: from blue, the first, to red, the last."""
    progress = np.linspace(0.9, 0.1, len(found.corners))[::-1]
    return [
        tuple(row) for row in matplotlib.colormaps["turbo"](progress, bytes=True)[:, :3].tolist()
    ]


def _draw_trace(panel: Image.Image, found: Trace) -> None:
    pen, (width, height) = ImageDraw.Draw(panel), panel.size
    for x, y, weight in found.points.tolist():
        x, y, radius = x * width, y * height, 1 + 6 * math.sqrt(weight)
        pen.ellipse([x - radius, y - radius, x + radius, y + radius], WHITE, BLACK)
    boxes = (found.corners * torch.tensor([width, height] * 2)).tolist()
    for box, colour in zip(boxes, _colours(found), strict=True):
        pen.rectangle(box, outline=colour, width=LINE_WIDTH)


def _draw_legend(panel: Image.Image, found: Trace) -> None:
    """Along the panel's bottom edge, in as many rows as it needs."""
    layers = range(1, len(found.corners) + 1 - found.has_anchor)
    steps = ["anchor"] * found.has_anchor + [f"layer {layer}" for layer in layers]
    entries = list(zip(steps, _colours(found), strict=True))
    if len(found.points):
        entries.append(("● sampled point, by weight", BLACK))
    places, x, row = [], 0, 0
    for text, colour in entries:
        tag = Tag([render(text, FONT_SIZE)], colour)
        if x and x + tag.width > panel.width:
            x, row = 0, row + 1
        places.append((tag, x, row))
        x += tag.width
    for tag, x, own_row in places:
        tag.draw(ImageDraw.Draw(panel), x, panel.height - (row + 1 - own_row) * tag.height)
