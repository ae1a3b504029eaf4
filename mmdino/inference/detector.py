"""A trained model, ready for paths, PIL images and arrays."""

from pathlib import Path
from typing import Any

import mmcv
import numpy as np
import torch
from mmcv.transforms import Compose
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DefaultScope
from numpy.typing import NDArray
from PIL import Image

from mmdino import zoo
from mmdino.detectors.base import SetDetector
from mmdino.inference.explanation import draw_traces, trace
from mmdino.inference.images import Source, read_image
from mmdino.inference.models import find_model
from mmdino.inference.results import Found
from mmdino.runtime import default_device

SCORE_THR = 0.3


class Detector:
    """
    Args:
        model: A model folder, a training run's work folder, or the name of a published model.
        score_thr: The least score kept. By default the config's, or 0.3 if it has none.
        one_label_per_box: Keep only the best class of each box.
        device: By default the GPU, if there is one.
    """

    def __init__(
        self,
        model: str | Path,
        *,
        score_thr: float | None = None,
        one_label_per_box: bool = False,
        device: str | torch.device | None = None,
    ) -> None:
        config, state, self.classes, self.weights, _ = find_model(model)
        zoo.make_ours(config.model)
        settings = dict(config.model.get("test_cfg") or {})
        settings["score_thr"] = (
            settings.get("score_thr", SCORE_THR) if score_thr is None else score_thr
        )
        if one_label_per_box:
            settings["one_label_per_box"] = True
        try:
            built = zoo.build({**config.model, "test_cfg": settings}, state)
        except ValueError as error:
            raise ValueError(f"Cannot load {self.weights}. {error}") from error
        if not isinstance(built, SetDetector):
            raise ValueError(f"{model} is a {config.model.type}, and not one of mmdino's models.")
        if len(self.classes) != built.bbox_head.num_classes:
            raise ValueError(
                f"{self.weights} names {len(self.classes)} classes, but the model has "
                f"{built.bbox_head.num_classes}, so its labels cannot be named."
            )
        device = device or default_device()
        self.model: SetDetector = revert_sync_batchnorm(built).to(device).eval()
        load, *steps = zoo.test_pipeline(config)
        steps = [step for step in steps if "LoadAnnotations" not in str(step["type"])]
        resizes = (s for s in steps if s["type"] in ("Resize", "FixScaleResize") and "scale" in s)
        self.resize = next(
            ({"scale": s["scale"], "keep_ratio": s.get("keep_ratio", False)} for s in resizes), None
        )
        with DefaultScope.overwrite_default_scope("mmdet"):
            self._prepare = Compose([{**load, "type": "mmdet.LoadImageFromNDArray"}, *steps])

    def _batch(self, pixels: NDArray[np.uint8]) -> dict[str, Any]:
        packed = self._prepare({"img": mmcv.rgb2bgr(pixels), "img_id": 0})
        return {key: [value] for key, value in packed.items()}

    @torch.no_grad()
    def __call__(self, image: Source) -> Found:
        """An array is (height, width, 3) in RGB order, so convert OpenCV's BGR first."""
        pixels = read_image(image)
        found = self.model.test_step(self._batch(pixels))[0].pred_instances.cpu().numpy()
        names = [self.classes[label] for label in found.labels]
        return Found(found.bboxes, found.scores, found.labels, names, pixels)

    def explain(self, image: Source, top: int = 4) -> Image.Image:
        """A picture of how the best detections' boxes moved, and of the points that they read."""
        pixels = read_image(image)
        batch = self.model.data_preprocessor(self._batch(pixels))
        traces = trace(self.model, batch["inputs"], batch["data_samples"][0].img_shape)
        kept = [found for found in traces if found.score > self.model.bbox_head.detection.score_thr]
        return draw_traces(pixels, kept[:top], self.classes)
