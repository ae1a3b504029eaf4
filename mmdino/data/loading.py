"""The one image loader, of training, the checks and detection."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import cv2
import mmcv
import numpy as np
from mmcv.transforms import LoadImageFromFile
from mmengine import fileio

from mmdino.compat.inferencer import accept_loader
from mmdino.data import decoding, depth
from mmdino.data.decoding import Pixels, UnreadableImage, channels
from mmdino.errors import InputError
from mmdino.registry import TRANSFORMS

JPEG_START = b"\xff\xd8\xff"
COLOR_TYPES = ("color", "grayscale", "color_ignore_orientation", "grayscale_ignore_orientation")


class Rendering(NamedTuple):
    """How unusual images become 8-bit ones. Its fields are keys of a data set's `metainfo`."""

    pixel_range: depth.Range | None = None  # None if the data has no deep image
    on_white: bool = True  # if False, alpha is dropped, as mmcv's loader drops it

    @classmethod
    def stored_in(cls, dataset_meta: Mapping[str, Any]) -> "Rendering | None":
        if "pixel_range" not in dataset_meta:
            return None
        return cls(checked_range(dataset_meta["pixel_range"]), dataset_meta.get("on_white", True))


def checked_range(value: Any) -> depth.Range | None:
    match value:
        case None:
            return None
        case [int() | float() as low, int() | float() as high] if -np.inf < low < high < np.inf:
            return float(low), float(high)
    raise InputError(f"metainfo.pixel_range is {value!r}, but must be (black, white), rising.")


def find_loader(pipeline: Any) -> LoadImageFromFile | None:
    """Ours or mmcv's. What another class does with a file is not known."""
    if isinstance(pipeline, LoadImage) or type(pipeline) is LoadImageFromFile:
        return pipeline
    steps = getattr(pipeline, "transforms", None)
    steps = steps if isinstance(steps, Iterable) else ()
    return next(filter(None, map(find_loader, steps)), None)


def read_bytes(loader: LoadImageFromFile, path: str) -> bytes:
    if loader.file_client_args is not None:
        return fileio.FileClient.infer_client(loader.file_client_args, path).get(path)
    return fileio.get(path, backend_args=loader.backend_args)


def decode_as_stock(loader: LoadImageFromFile, content: bytes) -> Pixels | None:
    try:
        return mmcv.imfrombytes(content, loader.color_type, backend=loader.imdecode_backend)
    except Exception:  # each backend has errors of its own for a file that it cannot read
        return None


def applies_exif(loader: LoadImageFromFile) -> bool:
    turns = loader.imdecode_backend in ("cv2", "pillow", None)
    return turns and loader.color_type in ("color", "grayscale")


def gives_bytes(loader: LoadImageFromFile) -> bool:
    """If not, the user has asked for the file's own depth and channels."""
    return loader.color_type in COLOR_TYPES and loader.imdecode_backend != "tifffile"


def is_see_through(pixels: Pixels) -> bool:
    """An even alpha hides no shape, and some writers fill the channel with zeros."""
    if channels(pixels) != 4:
        return False
    alpha = np.ascontiguousarray(pixels[..., 3])
    return bool(alpha.min() < alpha.max())


@TRANSFORMS.register_module()
class LoadImage(LoadImageFromFile):
    """Takes LoadImageFromFile's options, and gives its pixels for an opaque 8-bit file.

    It also reads the formats that only Pillow knows, puts transparent images on white, and scales
    deep ones by `rendering`, which ChecksHook sets for a run and Detector for a model.
    """

    rendering = Rendering()

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if isinstance(self.color_type, str) and self.color_type not in (*COLOR_TYPES, "unchanged"):
            raise InputError(
                f"LoadImage's color_type is {self.color_type!r}, but must be "
                f"{', '.join(COLOR_TYPES)} or unchanged."
            )

    def transform(self, results: dict[str, Any]) -> dict[str, Any] | None:  # type: ignore[override]
        path = results["img_path"]
        try:
            pixels = self.decode(read_bytes(self, path), path, in_dataset="sample_idx" in results)
        except Exception as error:
            if self.ignore_empty:
                return None
            if isinstance(error, UnreadableImage):
                raise InputError(f"{path} is {error}.") from error
            raise
        results.update(self.fields(pixels))
        return results

    def fields(self, pixels: Pixels) -> dict[str, Any]:
        """What a loader adds to a pipeline's results."""
        image = pixels.astype(np.float32) if self.to_float32 else pixels
        return {"img": image, "img_shape": image.shape[:2], "ori_shape": image.shape[:2]}

    def decode(self, content: bytes, name: str = "An image", in_dataset: bool = False) -> Pixels:
        """A file's pixels. In a data set, no image is scaled by its own values."""
        is_usual = content.startswith(JPEG_START) or not gives_bytes(self)
        if is_usual and (pixels := decode_as_stock(self, content)) is not None:
            return pixels
        header = decoding.read_header(content)
        if header and header.is_plain and (pixels := decode_as_stock(self, content)) is not None:
            return pixels
        pixels = decoding.decode(content, header)
        if not gives_bytes(self):
            return pixels
        see_through = header is not None and header.alpha and is_see_through(pixels)
        on_white = see_through and self.rendering.on_white
        pixel_range = self._range_for(pixels, name, in_dataset)
        orientation = header.orientation if header and applies_exif(self) else 1
        # Decoders differ in how they round, make grey and drop alpha. Where that could show, and
        # stock's is not wrong, it decodes the file again.
        by_opencv = self.imdecode_backend == "cv2"
        if pixel_range is None:
            ask_stock = (
                see_through or orientation > 1 or self.color_type != "color" or not by_opencv
            )
        else:
            ask_stock = by_opencv and pixels.dtype == np.uint16 and pixel_range == depth.UPPER_BITS
        ask_stock &= not on_white and (header is None or header.suits_opencv)
        if ask_stock and (stock := decode_as_stock(self, content)) is not None:
            return stock
        if header and orientation > 1 and decoding.follows_exif(header.format):
            pixels = decoding.upright(pixels, orientation)
        return self._flatten(pixels, pixel_range, on_white)

    def render(self, pixels: Pixels, name: str = "An image") -> Pixels:
        """What `decode` would give for a file of these pixels, whose fourth channel is alpha."""
        if not gives_bytes(self):
            return pixels
        on_white = is_see_through(pixels) and self.rendering.on_white
        return self._flatten(pixels, self._range_for(pixels, name, False), on_white)

    def _range_for(self, pixels: Pixels, name: str, in_dataset: bool) -> depth.Range | None:
        if pixels.dtype == np.uint8:
            return None
        settled = self.rendering.pixel_range
        if settled and in_dataset:  # the checks have compared the data with it
            return settled
        if in_dataset and pixels.dtype != np.uint16:
            raise UnreadableImage(
                f"of type {pixels.dtype}, and its data set has no scale for that. Set "
                "metainfo.pixel_range, and keep default_hooks.checks, which applies it"
            )
        values = depth.extremes(pixels)
        pixel_range = settled or (depth.UPPER_BITS if in_dataset else depth.range_for(*values))
        if depth.misfits(values, pixel_range):
            warnings.warn(
                f"{name} comes out nearly blank: its values are {depth.describe(values)}, and the "
                f"model takes {depth.describe(pixel_range)} as black to white.",
                stacklevel=1,
            )
        return pixel_range

    def _flatten(self, pixels: Pixels, pixel_range: depth.Range | None, on_white: bool) -> Pixels:
        count = channels(pixels)
        colours = pixels if pixel_range is None else depth.to_bytes(pixels, pixel_range)
        if count < 3:
            grey = np.ascontiguousarray(colours if colours.ndim == 2 else colours[..., 0])
            colours = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
        elif count > 3:
            colours = cv2.cvtColor(colours, cv2.COLOR_BGRA2BGR)
        if on_white:
            alpha = pixels[..., 3].astype(np.float32)
            alpha /= 255 if pixel_range is None else alpha.max()
            colours = cv2.blendLinear(colours, np.full_like(colours, 255), alpha, 1 - alpha)
        is_grey = self.color_type.startswith("grayscale")
        return cv2.cvtColor(colours, cv2.COLOR_BGR2GRAY) if is_grey else colours


def _for_model(options: dict[str, Any], dataset_meta: Any) -> LoadImage:
    loader = LoadImage(**options)
    loader.rendering = Rendering.stored_in(dataset_meta) or Rendering()
    return loader


accept_loader(("mmdino.LoadImage", LoadImage), _for_model)
