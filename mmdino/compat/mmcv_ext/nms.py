"""Non-maximum suppression."""

import numpy as np
import torch
from torch import Tensor

from mmdino.compat.mmcv_ext import vision


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """The indices of the (N, 4) corners that stay, best first."""
    # Equal scores fall as this very sort of mmcv's leaves them; torchvision's then moves nothing.
    scores, order = scores.sort(0, descending=True)
    boxes = boxes[order]
    if offset:  # a box includes its last pixel
        boxes = boxes.to(vision.working_type(boxes))
        boxes = torch.cat([boxes[:, :2], boxes[:, 2:] + offset], dim=1)
    # mmcv rounds the threshold to float32, so it keeps an IoU of exactly 3/10 at 0.3.
    return order[vision.run("nms", boxes, scores, float(np.float32(iou_threshold)))]
