"""A trained model, ready for images."""

import logging
from collections.abc import Callable, Generator, Iterable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, overload

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmengine.model import revert_sync_batchnorm
from PIL import Image

from mmdino import zoo
from mmdino.apis.detect.cuda_graphs import CudaGraphs
from mmdino.apis.detect.explanation import draw_traces, trace
from mmdino.apis.detect.filtering import Classes, Filter
from mmdino.apis.detect.images import BUILDING, Preparation, Prepared, Source, is_video
from mmdino.apis.detect.models import Trained, find_model
from mmdino.apis.detect.report import category_ids
from mmdino.apis.detect.results import DetectionResult
from mmdino.apis.detect.streaming import raising, stream
from mmdino.apis.detect.views import Size, Tile
from mmdino.apis.drawing import Style
from mmdino.checkpoints.threshold import Threshold
from mmdino.config.options import Count, check
from mmdino.errors import InputError
from mmdino.models.batching import Batch, joined, treats_images_alone
from mmdino.models.detectors.base import SetDetector
from mmdino.utils.fixed_weights import Store, fixed_weights
from mmdino.utils.heap import keep_freed_memory
from mmdino.utils.precision import Precision, usable_precision
from mmdino.utils.runtime import default_device

SCORE_THR = 0.3
NO_EXPLAINED_TILES = "An explanation is of one pass, so it cannot go with tiles. Explain a crop."


class Detector:
    """Threads may build, call and share detectors freely.

    An image is a path, a file's bytes, a PIL image, or a (height, width, 3) array in RGB order, so
    convert OpenCV's BGR first.

    Args:
        model: A model folder, a training run's work folder, or the name of a published model. With
            a `checkpoint`, a config or a work folder.
        checkpoint: A file or an address.
        score_thr: Only higher scores are kept. By default the config's; else the one that is stored
            with the weights, which had the best F1 in validation; else 0.3.
        one_label_per_box: Keep only the best class of each box.
        device: By default the GPU, if there is one.
        precision: "float32" or "bfloat16". Without the arithmetic, it warns and uses float32.
        size: What images are resized to, as a side or (width, height); by default as in validation.
        tile: Detect in overlapping tiles of this side or (width, height), in an image's own pixels.
            True is for the size of training's images. By default, tiles are used if they were in
            validation, and False turns that off.
        cuda_graphs: Replay the network's kernels for sizes that recur. No GPU has run this yet.

    Attributes:
        classes: The name of each label.
        category_ids: The training file's category id of each label.
        threshold: The score threshold in use, as its `value` and its `origin`.
        precision: The one in use.
        tile: The (width, height) of a tile, or None.
    """

    def __init__(
        self,
        model: str | Path,
        checkpoint: str | Path | None = None,
        *,
        score_thr: float | None = None,
        one_label_per_box: bool = False,
        device: str | torch.device | None = None,
        precision: Precision = "float32",
        size: Size | None = None,
        tile: Tile = None,
        cuda_graphs: bool = False,
    ) -> None:
        self.device = device = usable_device(device)
        self.precision, why = usable_precision(precision, device)
        if why:
            logging.getLogger("mmdino").warning(why)
        with BUILDING:
            trained = find_model(model, checkpoint)
            self.threshold = threshold_for(trained, score_thr)
            Filter(self.threshold.value, None, ())  # refuses a bad one before the model is built
            # The threshold is applied later, since a call may ask for a lower one.
            settings = {**(trained.config.model.get("test_cfg") or {}), "score_thr": 0.0}
            if one_label_per_box:
                settings["one_label_per_box"] = True
            self.prepare = Preparation(trained.config, trained.dataset_meta, size, tile)
            built = _build(trained, settings)
        self._model: SetDetector = revert_sync_batchnorm(built).to(device).eval()
        self._model.precision = self.precision
        self._derived: Store | None = {}
        self.tile = self.prepare.tiled and self.prepare.tiled.size
        if cuda_graphs and self.tile:
            raise InputError("CUDA graphs cannot go with tiles.")
        self._graphs = CudaGraphs(self._model) if cuda_graphs else None
        if device.type == "cpu":
            keep_freed_memory()
        self.classes, self.weights = trained.classes, trained.weights
        self.category_ids = category_ids(self.classes, trained.dataset_meta.get("category_ids"))
        logging.getLogger("mmdino").info("%r", self)

    def __repr__(self) -> str:
        return f"<Detector of {self.weights}. Score threshold: {self.threshold}>"

    @property
    def model(self) -> SetDetector:
        """Whoever holds it may change it, so from then on its weights are prepared in each call."""
        self._derived = self._graphs = None
        return self._model

    @model.setter
    def model(self, model: SetDetector) -> None:
        self._model, self._derived, self._graphs = model, None, None

    def __getstate__(self) -> dict[str, Any]:
        """A copy derives its own."""
        return vars(self) | {"_derived": None if self._derived is None else {}}

    @overload
    def __call__(
        self, images: Source, *, score_thr: float | None = None, classes: Classes = None
    ) -> DetectionResult: ...

    @overload
    def __call__(
        self,
        images: list[Source] | tuple[Source, ...],
        *,
        score_thr: float | None = None,
        classes: Classes = None,
    ) -> list[DetectionResult]: ...

    def __call__(
        self, images: Any, *, score_thr: float | None = None, classes: Classes = None
    ) -> Any:
        """The detections of one image, or of each in a list.

        Args:
            images: One, or a list of them.
            score_thr: In place of the detector's.
            classes: Keep only these, given by name or by label.
        """
        if isinstance(images, list | tuple):
            return list(self.stream(images, score_thr=score_thr, classes=classes))
        return self._predicting(score_thr, classes)([self.prepare(images)])[0]

    def stream(
        self,
        images: Iterable[Source] | str | Path,
        *,
        score_thr: float | None = None,
        classes: Classes = None,
        batch_size: int | None = None,
    ) -> Generator[DetectionResult, None, None]:
        """The detections of each image, or each frame of a video, in turn and in flat memory.

        It takes the options of a call. Neighbours of one size go through the model together. A
        `batch_size` of 1 asks for no image before the last result is taken, as suits a camera.
        """
        if isinstance(images, str | Path) and is_video(Path(images)):
            return self._frames(Path(images), score_thr, classes, batch_size)
        return raising(self.attempts(images, score_thr, classes, batch_size))  # type: ignore[arg-type]

    def _frames(self, path: Path, *options: Any) -> Generator[DetectionResult, None, None]:
        from mmdino.apis.detect.video import VideoReader

        with VideoReader(path) as reader:
            for frame, found in reader.through(
                lambda pixels: raising(self.attempts(pixels, *options))
            ):
                yield replace(found, time=frame.time)

    def attempts(
        self,
        images: Iterable[Source],
        score_thr: float | None = None,
        classes: Classes = None,
        batch_size: int | None = None,
    ) -> Generator[DetectionResult | Exception, None, None]:
        """As `stream`, but an image that fails gives its error, and the rest go on."""
        is_array = isinstance(images, np.ndarray) and images.ndim != 4
        if is_array or isinstance(images, str | bytes | PathLike | Image.Image):
            raise InputError(
                "A stream takes a video, or an iterable of images. For one, call the detector."
            )
        check("stream", "batch_size", batch_size, Count | None)
        most = batch_size or (None if treats_images_alone(self._model) else 1)
        predict = self._predicting(score_thr, classes)
        return stream(images, self.prepare, predict, self.device, most)

    def _predicting(
        self, score_thr: float | None, classes: Classes
    ) -> Callable[[list[Prepared]], list[DetectionResult]]:
        threshold = self.threshold.value if score_thr is None else score_thr
        keep = Filter(threshold, classes, self.classes)

        def result(sample: DetDataSample, image: Prepared) -> DetectionResult:
            found = sample.pred_instances.cpu().numpy()
            names = [self.classes[label] for label in found.labels.tolist()]
            return keep(
                DetectionResult(found.bboxes, found.scores, found.labels, names, image.picture)
            )

        def predict(images: list[Prepared]) -> list[DetectionResult]:
            return list(map(result, self._step(joined([image.batch for image in images])), images))

        return predict

    def _step(self, batch: Batch) -> list[DetDataSample]:
        if self._graphs is not None:
            data = self._model.data_preprocessor(batch)
            return self._graphs.predict(data["inputs"], data["data_samples"])
        with fixed_weights(self._derived):
            return self._model.test_step(batch)

    def explain(self, image: Source, top: int = 4, font: str | Path | None = None) -> Image.Image:
        """A picture of how the best detections' boxes moved, and of the points that they read."""
        if self.tile:
            raise InputError(NO_EXPLAINED_TILES)
        batch, picture = self.prepare(image)
        batch = self._model.data_preprocessor(batch)
        sample = batch["data_samples"][0]
        traces = trace(self._model, batch["inputs"], sample.img_shape[:2])
        kept = [found for found in traces if found.score > self.threshold.value]
        # A pipeline may have padded the image, and places are fractions of the padded size.
        seen = torch.tensor(sample.img_shape[1::-1]) / torch.tensor(sample.get("scale_factor", 1))
        stretch = seen / torch.tensor(picture.shape[1::-1])
        shown = [found.scaled(stretch) for found in kept[:top]]
        return draw_traces(picture, shown, self.classes, Style(font=font))


def threshold_for(trained: Trained, given: float | None = None) -> Threshold:
    """The first of: the given one, the config's, the stored one, the default."""
    if given is not None:
        return Threshold(given, "given")
    if "score_thr" in (settings := trained.config.model.get("test_cfg") or {}):
        return Threshold(settings["score_thr"], "config")
    return trained.threshold or Threshold(SCORE_THR, "default")


def usable_device(name: str | torch.device | None) -> torch.device:
    if name is None:
        return default_device()
    try:
        torch.ones(1, device=name).item()
        return torch.device(name)
    except Exception as error:  # each backend has its own way to say that it is absent
        names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
        raise InputError(
            f"The device is {name!r}, but this machine has {', '.join(names)}."
        ) from error


def _build(trained: Trained, test_cfg: dict[str, Any]) -> SetDetector:
    config = {**trained.config.model, "test_cfg": test_cfg}
    if str(config["type"]).startswith("mmdet."):  # with its scope, or its whole module path
        config["type"] = config["type"].rpartition(".")[2]
    zoo.make_ours(config)
    try:
        built = zoo.build(config, trained.state)
    except ValueError as error:
        raise InputError(f"Cannot load {trained.weights}. {error}") from error
    if not isinstance(built, SetDetector):
        raise InputError(
            f"{trained.weights} is a {config['type']}, not one of mmdino's models. To see its "
            "detections, use `mmdino report` or `mmdino test --show-dir`."
        )
    if len(trained.classes) != built.bbox_head.num_classes:
        raise InputError(
            f"{trained.weights} names {len(trained.classes)} classes, but the model has "
            f"{built.bbox_head.num_classes}, so its labels cannot be named."
        )
    return built
