"""`test_cfg.nms` as ONNX's own operator."""

from typing import Any

import torch
from torch import Tensor

from mmdino.errors import InputError
from mmdino.models.heads import SetHead
from mmdino.models.heads.detections import Rescore

UNLIMITED = 2**31 - 1


def as_onnx(head: SetHead) -> Rescore | None:
    """What the head's NMS does, for tracing only. None if it has no NMS."""
    nms = head.detection.nms
    if nms is None:
        return None
    if nms.is_soft:
        raise InputError(
            "model.test_cfg.nms is a soft_nms, which ONNX has no operator for. In the model's "
            "config, make its type 'nms', or remove it."
        )

    def rescore(corners: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        # The operator takes (B, classes, boxes) scores, and passes over those of 0.
        by_class = scores[:, None]
        if not nms.class_agnostic:
            by_class = by_class * (labels[:, None] == torch.arange(head.num_classes)[:, None])
        limits = UNLIMITED, float(nms.options["iou_threshold"]), 0.0
        unknown: Any = (scores > 0).sum().item()  # to the tracer, a count that the data decides
        kept = torch.onnx.ops.symbolic(
            "NonMaxSuppression",
            [corners, by_class, *(torch.tensor([limit]) for limit in limits)],
            dtype=torch.int64,
            shape=(unknown, 3),
        )
        places = kept[:, 0], kept[:, 2]  # of (image, class, box)
        return torch.zeros_like(scores).index_put(places, scores[places])

    return rescore
