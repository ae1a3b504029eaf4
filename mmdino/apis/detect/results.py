"""The detections of one image."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from mmdino.apis.drawing import draw_detections


@dataclass(frozen=True)
class DetectionResult:
    """The best first. Boxes are corners (x1, y1, x2, y2), in pixels of the upright image."""

    boxes: NDArray[Any]
    scores: NDArray[Any]
    labels: NDArray[Any]
    names: Sequence[str]
    image: NDArray[Any] = field(repr=False)

    def __len__(self) -> int:
        return len(self.scores)

    def draw(self) -> Image.Image:
        picture = Image.fromarray(self.image)
        return draw_detections(picture, self.boxes, self.scores, self.labels, self.names)
