"""Score thresholds for published weights, which store none."""

from collections.abc import Mapping
from typing import Any

from mmdino.checkpoints.threshold import Threshold
from mmdino.zoo.family import family_of

# A softmax is sure of most objects that it finds, a focal loss keeps its scores low, and an
# IoU-aware loss, which is how we take any other, scores a box by its fit.
SOFTMAX, FOCAL, IOU_AWARE = 0.9, 0.4, 0.5


def published_threshold(model: Mapping[str, Any], address: str) -> Threshold:
    """For the weights at `address`, whose model config this is."""
    family = family_of(model)
    if family and address in family.measured_thresholds:
        return Threshold(family.measured_thresholds[address], "coco")
    loss = model["bbox_head"].get("loss_cls") or {}
    kind = str(loss.get("type", "")).rpartition(".")[2]
    if kind == "CrossEntropyLoss" and not loss.get("use_sigmoid"):
        return Threshold(SOFTMAX, "class_loss")
    return Threshold(FOCAL if kind == "FocalLoss" else IOU_AWARE, "class_loss")
