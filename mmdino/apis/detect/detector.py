"""A trained model, ready for paths, PIL images and arrays."""

import logging
from pathlib import Path
from typing import Any

import torch
from mmengine.model import revert_sync_batchnorm
from PIL import Image

from mmdino import zoo
from mmdino.apis.detect.explanation import draw_traces, trace
from mmdino.apis.detect.images import BUILDING, Preparation, Source
from mmdino.apis.detect.models import Trained, find_model
from mmdino.apis.detect.report import category_ids
from mmdino.apis.detect.results import DetectionResult
from mmdino.checkpoints.threshold import Threshold
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from mmdino.utils.fixed_weights import Store, fixed_weights
from mmdino.utils.heap import keep_freed_memory
from mmdino.utils.runtime import default_device

SCORE_THR = 0.3


class Detector:
    """Threads may build, call and share detectors freely.

    Args:
        model: A model folder, a training run's work folder, or the name of a published model.
        score_thr: Only higher scores are kept. By default the config's; else the one that is stored
            with the weights, which had the best F1 in validation; else 0.3.
        one_label_per_box: Keep only the best class of each box.
        device: By default the GPU, if there is one.

    Attributes:
        classes: The name of each label.
        category_ids: The training file's category id of each label.
        threshold: The score threshold in use, as its `value` and its `origin`.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        score_thr: float | None = None,
        one_label_per_box: bool = False,
        device: str | torch.device | None = None,
    ) -> None:
        device = usable_device(device)
        with BUILDING:
            trained = find_model(model)
            settings = dict(trained.config.model.get("test_cfg") or {})
            self.threshold = threshold_for(trained, score_thr)
            settings["score_thr"] = self.threshold.value
            if one_label_per_box:
                settings["one_label_per_box"] = True
            built = _build(trained, settings)
            self.prepare = Preparation(trained.config, trained.dataset_meta)
        self._model: SetDetector = revert_sync_batchnorm(built).to(device).eval()
        self._derived: Store | None = {}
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
        self._derived = None
        return self._model

    @model.setter
    def model(self, model: SetDetector) -> None:
        self._model, self._derived = model, None

    def __getstate__(self) -> dict[str, Any]:
        """A copy derives its own."""
        return vars(self) | {"_derived": None if self._derived is None else {}}

    def __call__(self, image: Source) -> DetectionResult:
        """An array is (height, width, 3) in RGB order, so convert OpenCV's BGR first."""
        batch, picture = self.prepare(image)
        with fixed_weights(self._derived):
            found = self._model.test_step(batch)[0].pred_instances.cpu().numpy()
        names = [self.classes[label] for label in found.labels]
        return DetectionResult(found.bboxes, found.scores, found.labels, names, picture)

    def explain(self, image: Source, top: int = 4) -> Image.Image:
        """A picture of how the best detections' boxes moved, and of the points that they read."""
        batch, picture = self.prepare(image)
        batch = self._model.data_preprocessor(batch)
        sample = batch["data_samples"][0]
        traces = trace(self._model, batch["inputs"], sample.img_shape[:2])
        kept = [found for found in traces if found.score > self.threshold.value]
        # A pipeline may have padded the image, and places are fractions of the padded size.
        seen = torch.tensor(sample.img_shape[1::-1]) / torch.tensor(sample.get("scale_factor", 1))
        stretch = seen / torch.tensor(picture.shape[1::-1])
        return draw_traces(picture, [found.scaled(stretch) for found in kept[:top]], self.classes)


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
