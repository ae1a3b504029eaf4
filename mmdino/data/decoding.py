"""An image file's header, and its pixels at their full depth, by OpenCV or else by Pillow."""

import io
from functools import cache
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from mmdino.errors import InputError

Pixels = NDArray[Any]  # (height, width), or (height, width, channels) in OpenCV's order, BGR(A)

ORIENTATION = 274  # the EXIF tag; from 5 up, width and height change places
BITS, EXTRA_SAMPLES = 258, 338  # TIFF tags
# Pillow recognises these, but they are no images, or it would start another program to draw them.
NOT_IMAGES = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")
OPENCV_FORMATS = ("AVIF", "BMP", "GIF", "JPEG", "JPEG2000", "MPO", "PNG", "PPM", "SUN", "WEBP")
RARE_COMPRESSIONS = ("lzma", "webp", "zstd")  # OpenCV's TIFF reader lacks them, and complains
DAMAGED = "empty, cut short or not an image"
HEIC = "in HEIC format, which cannot be read. Convert it to JPEG"


class UnreadableImage(InputError):
    """Its message completes "The file is ..."."""


class Header(NamedTuple):
    format: str
    size: tuple[int, int]  # (width, height), before EXIF turns it
    orientation: int
    deep: bool | None  # over 8 bits a channel; None if only decoding can tell
    alpha: bool
    encoding: tuple[str, str]  # Pillow's names for the pixels' mode and their compression

    @classmethod
    def of(cls, image: Any) -> "Header":
        # Asked for EXIF that it has not met yet, Pillow decodes a whole PNG.
        turn = image.getexif().get(ORIENTATION) if "exif" in image.info else None
        alpha = image.has_transparency_data
        if image.format == "TIFF":  # a fourth band may be infrared
            alpha &= image.tag_v2.get(EXTRA_SAMPLES) in ((1,), (2,))
        orientation = turn if isinstance(turn, int) and 1 <= turn <= 8 else 1
        encoding = image.mode, str(image.info.get("compression"))
        return cls(image.format, image.size, orientation, _is_deep(image), alpha, encoding)

    @property
    def suits_opencv(self) -> bool:
        if self.format == "TIFF":
            return self.encoding[1] not in RARE_COMPRESSIONS
        return self.format in OPENCV_FORMATS

    @property
    def is_plain(self) -> bool:
        """Whether mmcv's loader loses nothing of it."""
        return self.deep is False and not self.alpha and self.suits_opencv


def _is_deep(image: Any) -> bool | None:
    """Pillow calls a deep colour image RGB, so each format's own fields have to tell."""
    if image.mode.startswith(("I", "F")):
        return True
    if image.format == "TIFF":
        return bool(max(image.tag_v2.get(BITS, (1,))) > 8)
    if image.format == "PNG":
        return ";16" in str(image.tile)
    if image.format == "JPEG2000" or (image.format == "PPM" and image.tile[0][0] != "raw"):
        return None
    return False


def open_image(file: BinaryIO) -> Any:
    """Pillow's image, with only its header read, or None if Pillow does not know the file."""
    try:
        image = Image.open(file)
    except Exception:  # a damaged file fails with whatever its bytes lead to
        return None
    lacks_palette = image.mode == "P" and image.palette is None
    return None if image.format in NOT_IMAGES or lacks_palette else image


def read_header(content: bytes) -> Header | None:
    image = open_image(io.BytesIO(content))
    return image and Header.of(image)


def channels(pixels: Pixels) -> int:
    return 1 if pixels.ndim == 2 else int(pixels.shape[2])


def swap_red_and_blue(pixels: Pixels) -> Pixels:
    count = channels(pixels)
    return pixels if count < 3 else pixels.take([2, 1, 0, *range(3, count)], axis=2)


def from_pillow(image: Image.Image) -> Pixels:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion would clip these
        pixels = np.array(image)
        return pixels.astype(pixels.dtype.newbyteorder("="))
    if image.has_transparency_data:
        return swap_red_and_blue(np.asarray(image.convert("RGBA")))
    return swap_red_and_blue(np.array(image.convert("L" if image.mode in ("1", "L") else "RGB")))


def _by_opencv(content: bytes, flag: int = cv2.IMREAD_UNCHANGED) -> Pixels | None:
    try:
        return cv2.imdecode(np.frombuffer(content, np.uint8), flag)
    except cv2.error:
        return None


def _by_pillow(content: bytes, header: Header) -> Pixels:
    try:
        pixels = from_pillow(Image.open(io.BytesIO(content)))
    except Exception as error:  # a damaged file fails with whatever its bytes lead to
        raise UnreadableImage(DAMAGED) from error
    if header.deep and pixels.dtype == np.uint8:
        raise UnreadableImage("in deep colour, compressed in a way that OpenCV cannot read")
    return pixels


def decode(content: bytes, header: Header | None) -> Pixels:
    """The first page, not turned by EXIF. A fourth channel is alpha only if the header says so."""
    if header is None:
        if (pixels := _by_opencv(content)) is None:
            raise UnreadableImage(HEIC if content[4:11] in (b"ftyphei", b"ftypmif") else DAMAGED)
        return pixels
    # OpenCV multiplies an 8-bit TIFF's colours by its alpha, and drops a grey image's alpha.
    has_byte_alpha = header.alpha and not header.deep
    if header.suits_opencv and not (has_byte_alpha and header.format == "TIFF"):
        pixels = _by_opencv(content)
        if pixels is not None and (channels(pixels) == 4 or not has_byte_alpha):
            return pixels
    return _by_pillow(content, header)


@cache
def follows_exif(format_name: str) -> bool:
    """Whether OpenCV turns files of this format by their EXIF, which depends on its version."""
    if format_name not in ("AVIF", "PNG", "WEBP"):
        return True
    file, exif = io.BytesIO(), Image.Exif()
    exif[ORIENTATION] = 6
    Image.new("RGB", (16, 8)).save(file, format_name, exif=exif)
    pixels = _by_opencv(file.getvalue(), cv2.IMREAD_COLOR)
    return pixels is None or pixels.shape[:2] == (16, 8)


def upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation >= 5:
        pixels = pixels.swapaxes(0, 1)
    rows, columns = orientation in (3, 4, 7, 8), orientation in (2, 3, 6, 7)
    return np.ascontiguousarray(pixels[:: -1 if rows else 1, :: -1 if columns else 1])
