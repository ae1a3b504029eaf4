"""The detections of one image."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mmdino.apis.drawing import Style, draw_detections


@dataclass(frozen=True)
class DetectionResult:
    """The best first. A mask, a slice, indices or a class's name select some, as in `found[:5]`.

    Args:
        boxes: (N, 4) corners (x1, y1, x2, y2), in pixels of the upright image.
        scores: (N,).
        labels: (N,).
        names: The class of each.
        image: (height, width, 3) in RGB order.
        time: Of a video's frame, in seconds.
    """

    boxes: NDArray[Any]
    scores: NDArray[Any]
    labels: NDArray[Any]
    names: Sequence[str]
    image: NDArray[Any] = field(repr=False)
    time: float | None = None

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> "DetectionResult":
        if isinstance(which, bool):
            raise TypeError(
                "A mask needs a value for each detection. For a class, use found['name']."
            )
        which = [name == which for name in self.names] if isinstance(which, str) else which
        kept = np.arange(len(self))[which].reshape(-1)
        arrays = {name: getattr(self, name)[kept] for name in ("boxes", "scores", "labels")}
        return replace(self, **arrays, names=[self.names[index] for index in kept])

    def __iter__(self) -> Iterator["DetectionResult"]:
        return (self[index] for index in range(len(self)))

    def to_list(self) -> list[dict[str, Any]]:
        """Plain data for JSON: each detection's `name`, `label`, `score` and `box`."""
        columns = self.names, self.labels.tolist(), self.scores.tolist(), self.boxes.tolist()
        keys = "name", "label", "score", "box"
        return [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]

    def draw(self, labels: bool = True, font: str | Path | None = None) -> Image.Image:
        """`font` is a TrueType or OpenType file, for a script that the default font lacks."""
        return self.draw_in(Style(labels, font))

    def draw_in(self, style: Style) -> Image.Image:
        """For many pictures, since making a style checks its font."""
        picture = Image.fromarray(self.image)
        return draw_detections(picture, self.boxes, self.scores, self.labels, self.names, style)
