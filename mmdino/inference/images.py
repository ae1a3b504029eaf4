"""Paths, PIL images and arrays -> upright RGB pixels."""

from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import mmcv
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

Source = str | PathLike[str] | Image.Image | NDArray[Any]
SUFFIXES = (".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp")


def read_image(source: Source) -> NDArray[np.uint8]:
    """(height, width, 3). A file is decoded as mmdet decodes it in training."""
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        # Pillow's own conversion would clip 16-bit pixels instead of scaling them.
        deep = upright.mode.startswith(("I", "F"))
        return _from_array(np.asarray(upright if deep else upright.convert("RGB")))
    if isinstance(source, np.ndarray):
        return _from_array(source)
    content = Path(source).read_bytes()
    pixels = mmcv.imfrombytes(content, backend="cv2") if content else None
    if pixels is None:
        raise ValueError(f"{source} is damaged, or is not one of {', '.join(SUFFIXES)}.")
    return mmcv.bgr2rgb(pixels)


def _from_array(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    channels = pixels.shape[2] if pixels.ndim == 3 else 1
    is_whole = pixels.dtype.kind == "u" and pixels.itemsize <= 2
    if not (is_whole and pixels.ndim in (2, 3) and channels in (1, 3, 4) and pixels.size):
        raise ValueError(
            "An image must be uint8 or uint16, and grey, RGB or RGBA with the channels last. This "
            f"one is {pixels.dtype} of shape {pixels.shape}."
        )
    pixels = np.atleast_3d(pixels >> 8 * (pixels.itemsize - 1)).astype(np.uint8)
    return np.ascontiguousarray(pixels[..., [0, 0, 0] if channels == 1 else [0, 1, 2]])


def list_images(paths: Sequence[Path], skipped: Path) -> Iterator[tuple[Path, Path]]:
    """Each image, and its name within the folder that was given; none from inside `skipped`."""
    for path in paths:
        if path.is_file():
            yield path, Path(path.name)
            continue
        if not path.is_dir():
            raise FileNotFoundError(f"{path} does not exist.")
        names = [file.relative_to(path) for file in sorted(path.rglob("*"))]
        images = [
            (path / name, name)
            for name in names
            if name.suffix.lower() in SUFFIXES
            and not any(part.startswith(".") for part in name.parts)  # such as macOS's ._photo.jpg
            and skipped.resolve() not in (path / name).resolve().parents
        ]
        if not images:
            raise FileNotFoundError(f"{path} holds no images ({', '.join(SUFFIXES)}).")
        yield from images
