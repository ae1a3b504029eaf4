"""The last layer's predictions -> scored boxes."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mmdino.boxes import to_corners
from mmdino.records import Predictions
from mmdino.section import Section


class Detections(NamedTuple):
    """Each is (B, detections, ...), the best first. `score_thr` is not applied yet."""

    corners: Tensor
    scores: Tensor
    labels: Tensor
    queries: Tensor


@dataclass(frozen=True)
class DetectionSettings:
    max_per_img: int | None = None  # None: as many as there are queries
    score_thr: float = 0.0
    one_label_per_box: bool = False
    clip_boxes: bool = True

    @classmethod
    def read(cls, test_cfg: Section) -> "DetectionSettings":
        limited = test_cfg.take("max_per_img") is not None
        return cls(
            test_cfg.count("max_per_img") if limited else None,
            test_cfg.number("score_thr", cls.score_thr, most=1),
            test_cfg.flag("one_label_per_box", cls.one_label_per_box),
            test_cfg.flag("clip_boxes", cls.clip_boxes),
        )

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
