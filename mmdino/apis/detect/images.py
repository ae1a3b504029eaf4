"""Paths, files' bytes, PIL images and arrays -> a model's inputs, by its config's own pipeline."""

import threading
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmcv import transforms
from mmdet.datasets.transforms import LoadImageFromNDArray, PackDetInputs
from mmengine.config import Config
from mmengine.registry import DefaultScope
from numpy.typing import NDArray
from PIL import Image, ImageOps

from mmdino.apis.detect.pipelines import test_steps
from mmdino.apis.detect.views import Size, Tile, with_view
from mmdino.data import decoding
from mmdino.data.decoding import Pixels, UnreadableImage
from mmdino.data.loading import LoadImage, Rendering, applies_exif, gives_bytes
from mmdino.data.tiling import Tiled
from mmdino.engine.image_scale import rendering_from_data
from mmdino.errors import InputError

Source = str | PathLike[str] | bytes | Image.Image | NDArray[Any]
# Reading a config changes sys.modules, and building from one changes mmengine's default scope.
BUILDING = threading.RLock()
VIDEO_SUFFIXES = frozenset(
    """
    .264 .3gp .asf .avi .flv .h264 .hevc .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .mxf .ogv .ts
    .webm .wmv
    """.split()  # noqa: SIM905
)
KNOWN_LOADERS = (LoadImage, transforms.LoadImageFromFile, LoadImageFromNDArray)


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


class Prepared(NamedTuple):
    batch: dict[str, Any]  # of one image, for the model's data preprocessor
    picture: NDArray[np.uint8]  # (height, width, 3) in RGB order, to draw on


class _ModelsLoader(LoadImage):
    """Renders as the model's training did."""

    def __init__(self, config: Config, dataset_meta: Mapping[str, Any], like: Any) -> None:
        options = ("to_float32", "color_type", "imdecode_backend")
        super().__init__(**{name: getattr(like, name) for name in options if hasattr(like, name)})
        self.config, self.stored = config, Rendering.stored_in(dataset_meta)

    @cached_property
    def rendering(self) -> Rendering:  # type: ignore[override]
        """A run that stored none has to be judged by its data, so this waits until it matters."""
        if self.stored or "work_dir" not in self.config:
            return self.stored or Rendering()
        with BUILDING:
            return rendering_from_data(self.config) or Rendering()


class Preparation:
    """A config's test pipeline, for any source of an image. Threads may share it."""

    def __init__(
        self,
        config: Config,
        dataset_meta: Mapping[str, Any],
        size: Size | None = None,
        tile: Tile = None,
    ) -> None:
        steps = with_view(config, test_steps(config), size, tile)
        with BUILDING, DefaultScope.overwrite_default_scope("mmdet"):
            load, *self.outer = transforms.Compose(steps).transforms
        self.tiled = next((step for step in self.outer if isinstance(step, Tiled)), None)
        self.steps = [*self.outer[:-1], *self.tiled.steps] if self.tiled else self.outer
        for step in self.steps:
            if isinstance(step, transforms.LoadAnnotations):
                step.with_seg = False  # the rest it makes of an empty list of instances
        self.loader = _ModelsLoader(config, dataset_meta, like=load)
        self.custom_loader = None if type(load) in KNOWN_LOADERS else load

    @property
    def resize(self) -> dict[str, Any] | None:
        options = "scale", "keep_ratio", "backend", "interpolation"
        resizes = (step for step in self.steps if isinstance(step, transforms.Resize))
        return next(
            ({name: getattr(s, name) for name in options} for s in resizes if s.scale), None
        )

    @property
    def other_steps(self) -> list[str]:
        """The names of those that `resize` does not describe."""
        idle = (transforms.LoadAnnotations, PackDetInputs)
        names = [type(step).__name__ for step in self.steps if not isinstance(step, idle)]
        resize = next((name for name in names if name.endswith("Resize")), None)
        if self.resize and resize:
            names.remove(resize)
        return names

    def shrinking(self, image: NDArray[Any]) -> float:
        """About how many times smaller its sides become."""
        resize = self.resize
        return max(image.shape[:2]) / max(resize["scale"]) if resize else 1

    def __call__(self, source: Source) -> Prepared:
        results = self.load(source)
        picture = self._picture(results["img"])
        return Prepared(self.finish(results), picture)

    def load(self, source: Source) -> dict[str, Any]:
        """The pipeline's first step."""
        results: Any = {"img_id": 0, "img_path": None, "instances": []}
        if isinstance(source, Image.Image | np.ndarray):
            return results | self.loader.fields(self.loader.render(self._pixels(source)))
        if isinstance(source, bytes | bytearray | memoryview):
            if self.custom_loader is not None:
                raise InputError("This model has a loader of its own, which needs a file's path.")
            return results | self._decoded(bytes(source), "The image in these bytes")
        if not isinstance(source, str | PathLike):
            raise InputError(
                "An image must be a path, a file's bytes, a PIL image or a NumPy array, and "
                f"this is a {type(source).__name__}. For many, give a list, or use `stream`."
            )
        results["img_path"] = path = str(source)
        if Path(path).is_dir() or is_video(Path(path)):
            raise InputError(f"{path} is no image. `stream` takes a video, or a folder's paths.")
        if self.custom_loader is not None:
            return self.custom_loader(results)
        return results | self._decoded(Path(path).read_bytes(), path)

    def finish(self, results: Any) -> dict[str, Any]:
        """The other steps, which give a batch of that one image."""
        name = results.get("img_path") or "The image"
        results["height"], results["width"] = shape = results["img"].shape[:2]
        for step in self.outer:
            try:
                results = step(results)
            except cv2.error as error:  # as when a side would shrink to nothing
                size = "{1}x{0}".format(*shape)
                raise InputError(
                    f"{name} is {size}, which {type(step).__name__} fails on."
                ) from error
        return {key: [value] for key, value in results.items()}

    def picture(self, path: str) -> NDArray[np.uint8]:
        """The file as it is loaded, in RGB order, without the steps that follow."""
        return self._picture(self.load(path)["img"])

    def _decoded(self, content: bytes, name: str) -> dict[str, Any]:
        try:
            return self.loader.fields(self.loader.decode(content, name))
        except UnreadableImage as error:
            formats = " in a format of OpenCV's or Pillow's" * (str(error) == decoding.DAMAGED)
            raise InputError(f"{name} is {error}{formats}.") from error

    def _pixels(self, source: Image.Image | NDArray[Any]) -> Pixels:
        if isinstance(source, Image.Image):
            turned = ImageOps.exif_transpose(source) if applies_exif(self.loader) else source
            return decoding.from_pillow(turned)
        is_raw = self.custom_loader is not None or not gives_bytes(self.loader)
        is_shaped = source.ndim == 2 or (
            source.ndim == 3 and (is_raw or source.shape[2] in (1, 3, 4))
        )
        if not (is_shaped and source.size and source.dtype.kind in "uif"):
            raise InputError(
                "An image must be an array of numbers: grey, RGB or RGBA with the channels last. "
                f"This one is {source.dtype} of shape {source.shape}."
            )
        return decoding.swap_red_and_blue(source.astype(source.dtype.newbyteorder("=")))

    def _picture(self, pixels: Pixels) -> NDArray[Any]:
        if self.custom_loader is None and gives_bytes(self.loader):
            pixels = pixels.astype(np.uint8, copy=False)
        colours = pixels[..., :3] if decoding.channels(pixels) > 3 else pixels
        return cv2.cvtColor(LoadImage().render(colours), cv2.COLOR_BGR2RGB)
