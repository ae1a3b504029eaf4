"""The whole of detection, from pixels to boxes."""

from copy import copy

import torch
from mmdet.models import DetDataPreprocessor
from torch import Tensor, nn

from mmdino.apis.export.suppression import as_onnx
from mmdino.compat.mmdet_fields import normalises, swaps_channels
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from mmdino.models.heads.detections import Detections
from mmdino.models.layers.pyramid import WholePyramid
from mmdino.records import Predictions

INPUT, OUTPUTS = "images", ("boxes", "scores", "labels")


class Graph(nn.Module):
    """(B, height, width, 3 or 1) RGB or grey bytes -> corners in pixels, scores and labels."""

    def __init__(self, model: SetDetector) -> None:
        super().__init__()
        self.model, self.nms = model, as_onnx(model.bbox_head)
        preprocessor = model.data_preprocessor
        if type(preprocessor) is not DetDataPreprocessor or preprocessor.pad_size_divisor != 1:
            raise InputError("Export needs a DetDataPreprocessor whose pad_size_divisor is 1.")

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        model, preprocessor = self.model, self.model.data_preprocessor
        pixels = images.float().permute(0, 3, 1, 2)  # TensorRT can only cast bytes
        if not swaps_channels(preprocessor):  # the model was trained on BGR
            pixels = pixels.flip(1)
        if normalises(preprocessor):
            pixels = (pixels - preprocessor.mean) / preprocessor.std
        maps = model.select_levels(model.through_neck(model.backbone(pixels)))
        outputs = model.transform(WholePyramid.of(maps), None, all_layers=False)
        corners, scores, labels, _ = self._select(outputs.layers)
        x1, y1, x2, y2 = corners.unbind(2)
        _, height, width, _ = images.shape
        return torch.stack([x1 * width, y1 * height, x2 * width, y2 * height], 2), scores, labels

    def _select(self, layers: Predictions) -> Detections:
        head, queries = self.model.bbox_head, layers.logits.shape[2]
        if head.detection.max_per_img or not isinstance(queries, torch.SymInt):
            return head.detection.select(layers, head.use_sigmoid, self.nms)
        # The limit is then the count of queries, which a small image lowers. But k is a constant.
        settings = copy(head.detection)
        settings.max_per_img = self.model.num_queries
        found = settings.select(layers, head.use_sigmoid, self.nms)
        return Detections(*(part.narrow(1, 0, queries) for part in found))
