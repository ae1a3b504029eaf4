"""Text on pictures. Each piece is rendered once, since rendering costs far more than pasting."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.ft2font import FT2Font
from PIL import Image, ImageDraw, ImageFont

from mmdino.errors import InputError

FONT = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
SMALLEST = 11  # the font size, in pixels, below which text is hard to read
BLACK, WHITE = (0, 0, 0), (255, 255, 255)
Colour = tuple[int, ...]


class Piece(NamedTuple):
    """Rendered text."""

    mask: Image.Image
    baseline: int  # from the mask's top


class Tag:
    """Pieces of text side by side, each in its own font, on a coloured ground."""

    def __init__(self, pieces: Sequence[Piece], ground: Colour) -> None:
        self.pieces, self.ground = pieces, ground
        self.baseline = max(piece.baseline for piece in pieces)
        self.width = sum(piece.mask.width for piece in pieces)
        self.height = self.baseline + max(piece.mask.height - piece.baseline for piece in pieces)

    def draw(self, pen: ImageDraw.ImageDraw, x: int, y: int) -> None:
        """With its top left corner at (x, y)."""
        pen.rectangle((x, y, x + self.width - 1, y + self.height - 1), self.ground)
        for mask, baseline in self.pieces:
            pen.bitmap((x, y + self.baseline - baseline), mask, ink_on(self.ground))
            x += mask.width


@lru_cache(maxsize=4096)
def ink_on(ground: Colour) -> Colour:
    """Black or white, whichever has the higher contrast as WCAG defines it: always over 4.5."""
    red, green, blue = (((value / 255 + 0.055) / 1.055) ** 2.4 for value in ground)
    luminance = 0.2126 * red + 0.7152 * green + 0.0722 * blue
    return BLACK if (luminance + 0.05) / 0.05 > 1.05 / (luminance + 0.05) else WHITE


@lru_cache(maxsize=4096)
def render(text: str, size: int, font: Path = FONT) -> Piece:
    face, margin = _face(font, size), round(size / 6)
    left, top, right, bottom = map(round, face.getbbox(text, anchor="ls"))
    # Most text gets the same height. Only tall scripts and accents make it grow.
    top, bottom = min(top - 1, -round(0.95 * size)), max(bottom, round(0.3 * size))
    mask = Image.new("L", (right - left + 2 * margin, bottom - top))
    ImageDraw.Draw(mask).text((margin - left, -top), text, 255, face, anchor="ls")
    return Piece(mask, -top)


@lru_cache(maxsize=32)
def _face(font: Path, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(str(font), size)


@lru_cache(maxsize=8)
def _letters(font: Path) -> frozenset[str]:
    return frozenset(map(chr, FT2Font(str(font)).get_charmap()))


def can_draw(text: str, font: Path = FONT) -> bool:
    """The default font has no Chinese, Japanese, Korean, Thai or Indic scripts."""
    return text.splitlines() == [text] and _letters(font).issuperset(text)


def check_font(font: Path) -> None:
    if not font.is_file():
        raise InputError(f"The font {font} is not a file. Give the path of a .ttf, .otf or .ttc.")
    try:
        # A file that is cut short may open, and fail only at its last letters.
        letters = sorted(_letters(font))
        _face(font, SMALLEST).getmask("".join(letters[:: len(letters) // 32 + 1]))
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"{font} is not a TrueType or OpenType font that works: {error}"
        ) from error
