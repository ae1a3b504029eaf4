"""Boxes that cannot be what they claim to be."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mmdino.data.annotations import Annotations, Box, Picture
from mmdino.errors import counted, some

SLACK = 1  # pixels by which labelling tools round past an edge


def wrong_box_format(pictures: Sequence[Picture]) -> list[str]:
    """Signs that the numbers are not [x, y, width, height] in pixels."""
    rows = [(*box.xywh, *(p.size or (np.inf, np.inf))) for p in pictures for box in p.boxes]
    if not rows:
        return []
    low, extent, size = np.hsplit(np.array(rows), 3)
    fractions = (low <= 1).all(1) & ((extent > 0) & (extent <= 1)).all(1) & (extent < 1).any(1)
    if fractions.mean() > 0.01:
        return [
            f"{counted(int(fractions.sum()), 'box')} of {len(rows):,} look normalised, such as "
            f"{list(rows[fractions.argmax()][:4])}. Multiply them by their image's size."
        ]
    far_outside = (low + extent > 1.1 * size).any(1)
    if far_outside.mean() > 0.2 and ((low <= extent) & (extent <= size + SLACK)).all():
        return [
            f"The boxes look like corners (x1, y1, x2, y2): read as [x, y, width, height], "
            f"{far_outside.sum():,} of {len(rows):,} end far outside their image."
        ]
    return []


def _fault(box: Box, size: tuple[float, float]) -> str | None:
    x, y, width, height = box.xywh
    if width <= 0 or height <= 0:
        return "with no width or height"
    if x >= size[0] or y >= size[1] or x + width <= 0 or y + height <= 0:
        return "wholly outside the image"
    return None


def drop_impossible_boxes(annotations: Annotations) -> None:
    """No detection can match these, so they leave both training and scoring."""
    dropped, overhanging = defaultdict(list), []
    for picture in annotations.pictures:
        size, kept = picture.size or (np.inf, np.inf), []
        for box in picture.boxes:
            if fault := _fault(box, size):
                dropped[fault].append(picture.file)
                continue
            kept.append(box)
            x, y, width, height = box.xywh
            if max(-x, -y, x + width - size[0], y + height - size[1]) > SLACK:
                overhanging.append(picture.file)
        picture.boxes[:] = kept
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
