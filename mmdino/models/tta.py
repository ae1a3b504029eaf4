"""Test-time augmentation for detectors that give one box an object."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_flip
from mmengine.model import BaseTTAModel
from mmengine.structures import InstanceData

from mmdino.config.options import Count, Share, checked
from mmdino.models.heads.detections import DetectionSettings
from mmdino.models.pairing import pair_up
from mmdino.registry import MODELS


@MODELS.register_module()
class FusionTTAModel(BaseTTAModel):
    """Pairs the detections of an image's views one to one, and averages each object's boxes.

    An object keeps its best score. Unlike NMS, this never joins two detections of one view, which
    our models mean as two objects. The detector's `test_cfg` holds for the result too.

    Args:
        module: The detector, or its config.
        iou_threshold: Boxes of two views can be one object if they overlap by more.
        max_per_img: The most detections kept; by default, as many as the detector keeps.
        data_preprocessor: Takes the place of the detector's.
    """

    config_path = "tta_model"

    @checked()
    def __init__(
        self,
        module: Any,
        iou_threshold: Share = 0.6,
        max_per_img: Count | None = None,
        data_preprocessor: Any = None,
    ) -> None:
        super().__init__(module, data_preprocessor)
        head = getattr(self.module, "bbox_head", None)
        self.settings = getattr(head, "detection", None) or DetectionSettings()
        self.iou_threshold, self.max_per_img = iou_threshold, max_per_img

    def merge_preds(self, images: Sequence[Sequence[DetDataSample]]) -> list[DetDataSample]:
        """Each image's views -> its first view, with the detections of all."""
        for views in images:
            device = views[0].pred_instances.scores.device
            views[0].pred_instances = self._merge(list(map(_in_the_original, views))).to(device)
        return [views[0] for views in images]

    def _merge(self, views: list[InstanceData]) -> InstanceData:
        merged = views[0]
        for view in views[1:]:
            merged = self._join(merged, view)
        del merged.weights
        nms = self.settings.nms
        if nms and not nms.is_soft:  # soft-NMS has lowered each view's scores already
            merged = merged[nms(merged.bboxes, merged.scores, merged.labels) > 0]
        usual = max(getattr(self.module, "num_queries", 100), *map(len, views))
        limit = self.max_per_img or self.settings.max_per_img or usual
        return merged[merged.scores.sort(descending=True, stable=True).indices[:limit]]

    def _join(self, old: InstanceData, new: InstanceData) -> InstanceData:
        earlier, later = ((view.bboxes, view.scores, view.labels) for view in (old, new))
        rows, columns, _ = pair_up(
            earlier, later, self.iou_threshold, self.settings.one_label_per_box
        )
        first, second = old[rows], new[columns]
        weights = first.weights + second.weights
        pairs = InstanceData(
            bboxes=first.bboxes.lerp(second.bboxes, (second.weights / weights)[:, None]),
            scores=first.scores.maximum(second.scores),
            labels=torch.where(first.scores >= second.scores, first.labels, second.labels),
            weights=weights,
        )
        alone = [
            part[torch.isin(torch.arange(len(part)), paired, invert=True)]
            for part, paired in ((old, rows), (new, columns))
        ]
        return InstanceData.cat([pairs, *alone])


def _in_the_original(view: DetDataSample) -> InstanceData:
    """The detector has undone the view's resizing, but not its flip."""
    detections = view.pred_instances.cpu()
    boxes, scores = detections.bboxes.float(), detections.scores.float()
    if view.flip:
        boxes = bbox_flip(boxes, view.ori_shape, view.flip_direction)
    return InstanceData(bboxes=boxes, scores=scores, labels=detections.labels, weights=scores)
