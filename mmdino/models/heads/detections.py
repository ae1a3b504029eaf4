"""The last layer's predictions -> scored boxes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmdino.config.options import Count, Options, Share, at, checked, path_of, unscoped
from mmdino.errors import InputError
from mmdino.models.heads.suppression import Suppression
from mmdino.records import Predictions
from mmdino.utils.boxes import to_corners
from mmdino.utils.ranking import top_k

CANDIDATES = 1000  # for NMS, as in mmdet's usual `nms_pre`
Rescore = Callable[[Tensor, Tensor, Tensor], Tensor]  # a batch's corners, scores, labels -> scores


class Detections(NamedTuple):
    """Each is (B, detections, ...), the best first. `score_thr` is not applied yet.

    If NMS leaves an image too few, the rest are zeros.
    """

    corners: Tensor
    scores: Tensor
    labels: Tensor
    queries: Tensor


class DetectionSettings:
    """The options of `model.test_cfg`.

    Args:
        max_per_img: The most detections kept; by default, as many as there are queries.
        score_thr: Only higher scores are kept.
        one_label_per_box: Keep only each box's best class.
        clip_boxes: Whether boxes end at the image's edge.
        nms: The options of a `Suppression`, which runs before the cut to `max_per_img`.
        nms_pre: How many of the best detections go into NMS; by default 1,000 or `max_per_img`.
    """

    @checked()
    def __init__(
        self,
        max_per_img: Count | None = None,
        score_thr: Share = 0.0,
        one_label_per_box: bool = False,
        clip_boxes: bool = True,
        nms: Options | None = None,
        nms_pre: Count | None = None,
    ) -> None:
        self.max_per_img, self.score_thr = max_per_img, score_thr
        self.one_label_per_box, self.clip_boxes = one_label_per_box, clip_boxes
        path, self.nms_pre = path_of(self), nms_pre
        if nms is None and nms_pre is not None:
            raise InputError(f"{path}.nms_pre would do nothing without {path}.nms.")
        with at(f"{path}.nms"):
            self.nms = None if nms is None else Suppression(**unscoped(nms))

    def select(
        self, predictions: Predictions, sigmoid: bool, rescore: Rescore | None = None
    ) -> Detections:
        """With corners from 0 to 1. `rescore` stands in for the NMS, where that cannot run."""
        limit = self.max_per_img or predictions.logits.shape[2]
        if self.nms is None:
            return self._best(predictions, sigmoid, limit)
        count: Any = self.nms_pre or torch.sym_max(limit, CANDIDATES)
        corners, scores, labels, queries = self._best(predictions, sigmoid, count)
        if rescore is None:
            scores = torch.stack(list(map(self.nms, corners, scores, labels)))
        else:
            scores = rescore(corners, scores, labels)
        scores, best = top_k(scores, limit)
        corners, is_kept = corners.gather(1, best[..., None].expand(-1, -1, 4)), scores > 0
        labels, queries = (part.gather(1, best) * is_kept for part in (labels, queries))
        return Detections(corners * is_kept[..., None], scores, labels, queries)

    def _best(self, predictions: Predictions, sigmoid: bool, limit: int) -> Detections:
        logits, boxes = predictions.logits[-1], predictions.boxes[-1]
        scores = logits.sigmoid() if sigmoid else logits.softmax(-1)[..., :-1]
        classes = scores.shape[2]
        if sigmoid and not self.one_label_per_box:
            scores, best = top_k(scores.flatten(1), limit)
            queries, labels = best // classes, best % classes
        else:
            scores, labels = scores.max(-1)
            scores, queries = top_k(scores, limit)
            labels = labels.gather(1, queries)
        corners = to_corners(boxes.gather(1, queries[..., None].expand(-1, -1, 4)))
        if self.clip_boxes:
            corners = corners.clamp(0, 1)
        return Detections(corners, scores, labels, queries)
