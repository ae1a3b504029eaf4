"""Boxes that cannot be what they claim to be."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from mmdino.data.annotations import Annotations, Box, ImageInfo
from mmdino.errors import counted, some

Array = NDArray[np.float64]
SLACK = 1  # pixels by which labelling tools round past an edge
FAR = 0.1  # of an image's side, past its edge
ENOUGH = 10  # boxes, so that a few of them are a pattern and no slip


def _misfits(low: Array, high: Array, size: Array, slack: Array | int) -> int:
    return int(((high < low) | (low < -slack) | (high > size + slack)).any(1).sum())


def wrong_box_format(images: Sequence[ImageInfo]) -> list[str]:
    """Signs that the numbers are not [x, y, width, height] in pixels.

    Another reading must explain nearly all that this one cannot, and may itself have a few slips.
    """
    rows = [(*b.xywh, *(p.size or (np.inf, np.inf)), b.area) for p in images for b in p.boxes]
    if not rows:
        return []
    low, extent, size, area = np.hsplit(np.array(rows), [2, 4, 6])
    count = len(rows)
    fractions = (low <= 1).all(1) & ((extent > 0) & (extent <= 1)).all(1) & (extent < 1).any(1)
    if fractions.mean() > 0.01:
        return [
            f"{counted(int(fractions.sum()), 'box')} of {count:,} look normalised, such as "
            f"{list(rows[fractions.argmax()][:4])}. Multiply them by their image's size."
        ]
    corners = "The boxes look like corners (x1, y1, x2, y2):"
    as_sizes = "read as [x, y, width, height],"
    far = int((low + extent > (1 + FAR) * size).any(1).sum())
    is_pattern = far > 0.2 * count or far >= max(ENOUGH, 0.02 * count)
    if is_pattern and 4 * _misfits(low, extent, size, FAR * size) < far:
        return [f"{corners} {as_sizes} {far:,} of {count:,} end far outside their image."]
    between = (extent - low).clip(0).prod(1)
    telling = np.isclose(area[:, 0], between, 1e-4) & (between < 0.9 * extent.prod(1))
    if (telling := int(telling.sum())) > count / 2:
        return [f"{corners} the 'area' of {telling:,} of {count:,} is that between them."]
    past = int((low + extent > size + SLACK).any(1).sum())
    is_pattern = past >= max(ENOUGH, 0.05 * count)
    if is_pattern and 10 * _misfits(low - extent / 2, low + extent / 2, size, SLACK) < past:
        return [
            f"The boxes look like centres and sizes (cx, cy, width, height): {as_sizes} {past:,} "
            f"of {count:,} end outside their image."
        ]
    if is_pattern and 10 * _misfits(low, low + extent, size[:, ::-1], SLACK) < past:
        return [
            f"The boxes look like (y, x, height, width): {as_sizes} {past:,} of {count:,} end "
            "outside their image, and would fit if it were on its side."
        ]
    reach = (low + extent).max(0)
    in_a_corner = (reach > 70).all() and (reach <= 100 + SLACK).all() and size.min() >= 200
    if count >= 2 * ENOUGH and in_a_corner and np.isfinite(size).all():
        return [
            f"All {count:,} boxes lie within 100 pixels of the top left corner, so they look like "
            "percentages. Multiply them by a hundredth of their image's size."
        ]
    return []


def wrong_yolo_format(images: Sequence[ImageInfo]) -> list[str]:
    """Signs that the rows which gave these boxes were not centres and sizes."""
    rows = [(*box.xywh, *image.size) for image in images if image.size for box in image.boxes]
    low, extent, size = np.hsplit(np.array(rows).reshape(-1, 6), 3)
    past, first = _misfits(low, low + extent, size, SLACK), low + extent / 2
    readings = {"corners (x1 y1 x2 y2)": extent, "a top left corner and a size": first + extent}
    return [
        f"The rows look like {reading}: read as 'cx cy width height', {past:,} of {len(rows):,} "
        "end outside their image."
        for reading, last in readings.items()
        if past >= max(ENOUGH, 0.05 * len(rows)) and 10 * _misfits(first, last, size, SLACK) < past
    ]


def _fault(box: Box, size: tuple[float, float]) -> str | None:
    x, y, width, height = box.xywh
    if width <= 0 or height <= 0:
        return "with no width or height" if min(width, height) == 0 else "of a negative size"
    if x >= size[0] or y >= size[1] or x + width <= 0 or y + height <= 0:
        return "wholly outside the image"
    return None


def drop_impossible_boxes(annotations: Annotations) -> None:
    """No detection can match these, so they leave both training and scoring."""
    dropped, overhanging = defaultdict(list), []
    for image in annotations.images:
        size, kept = image.size or (np.inf, np.inf), []
        for box in image.boxes:
            if fault := _fault(box, size):
                dropped[fault].append(image.file)
                continue
            kept.append(box)
            x, y, width, height = box.xywh
            if max(-x, -y, x + width - size[0], y + height - size[1]) > SLACK:
                overhanging.append(image.file)
        image.boxes[:] = kept
    for fault, files in dropped.items():
        annotations.dropped += len(files)
        annotations.notes.append(
            f"Left out of training and scoring {counted(len(files), 'box')} {fault}, in "
            f"{some(dict.fromkeys(files))}."
        )
    if overhanging:
        annotations.notes.append(
            f"Kept {counted(len(overhanging), 'box')} reaching past the image's edge, in "
            f"{some(dict.fromkeys(overhanging))}."
        )
