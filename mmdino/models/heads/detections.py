"""The last layer's predictions -> scored boxes."""

from typing import NamedTuple

import torch
from torch import Tensor

from mmdino.config.options import Count, Share, checked
from mmdino.records import Predictions
from mmdino.utils.boxes import to_corners


class Detections(NamedTuple):
    """Each is (B, detections, ...), the best first. `score_thr` is not applied yet."""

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
    """

    @checked()
    def __init__(
        self,
        max_per_img: Count | None = None,
        score_thr: Share = 0.0,
        one_label_per_box: bool = False,
        clip_boxes: bool = True,
    ) -> None:
        self.max_per_img, self.score_thr = max_per_img, score_thr
        self.one_label_per_box, self.clip_boxes = one_label_per_box, clip_boxes

    def select(self, predictions: Predictions, sigmoid: bool) -> Detections:
        """With corners from 0 to 1."""
        logits, boxes = predictions.logits[-1], predictions.boxes[-1]
        scores = logits.sigmoid() if sigmoid else logits.softmax(-1)[..., :-1]
        _, query_count, classes = scores.shape
        limit = self.max_per_img or query_count
        if sigmoid and not self.one_label_per_box:
            scores, best = scores.flatten(1).topk(torch.sym_min(limit, query_count * classes))
            queries, labels = best // classes, best % classes
        else:
            scores, labels = scores.max(-1)
            scores, queries = scores.topk(torch.sym_min(limit, query_count))
            labels = labels.gather(1, queries)
        corners = to_corners(boxes.gather(1, queries[..., None].expand(-1, -1, 4)))
        if self.clip_boxes:
            corners = corners.clamp(0, 1)
        return Detections(corners, scores, labels, queries)
