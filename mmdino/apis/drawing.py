"""Pictures of detections."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib import font_manager
from numpy.typing import NDArray
from PIL import Image, ImageColor, ImageDraw, ImageFont

FONT = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))


def colour(index: int) -> tuple[int, ...]:
    """Steps of the golden angle keep neighbouring indices far apart in hue."""
    return ImageColor.getrgb(f"hsv({(index * 137.5 + 100) % 360:.0f},70%,100%)")


def line_width(image: Image.Image) -> int:
    return max(1, round(max(image.size) / 400))


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(FONT, size)


def can_draw(text: str) -> bool:
    """The font has no Chinese, Japanese or Korean."""
    glyphs = font_manager.get_font(FONT)
    return all(glyphs.get_char_index(ord(letter)) for letter in text)


def legible(name: str, label: int) -> str:
    """A class that the font cannot name goes by its number."""
    return name if can_draw(name) else f"class {label}"


def write_label(image: Image.Image, x: float, y: float, text: str, fill: tuple[int, ...]) -> None:
    """Above (x, y), but never off the picture."""
    pen, font = ImageDraw.Draw(image), _font(max(11, max(image.size) // 55))
    _, _, width, height = pen.textbbox((0, 0), text, font)
    x, y = max(0, min(x, image.width - width - 3)), max(0, y - height - 2)
    pen.rectangle([x, y, x + width + 3, y + height + 2], fill)
    pen.text((x + 2, y), text, "black", font)


def draw_detections(
    image: Image.Image,
    corners: NDArray[Any],
    scores: NDArray[Any],
    labels: NDArray[Any],
    names: Sequence[str],
) -> Image.Image:
    """A copy of the image with each detection, given best first, boxed and named."""
    image = image.convert("RGB")
    pen = ImageDraw.Draw(image)
    found = list(zip(corners.tolist(), scores, labels.tolist(), names, strict=True))[::-1]
    for box, _, label, _ in found:
        pen.rectangle(box, outline=colour(label), width=line_width(image))
    for box, score, label, name in found:
        write_label(image, box[0], box[1], f"{legible(name, label)} {score:.2f}", colour(label))
    return image
