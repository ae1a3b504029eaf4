"""Decoder output -> predictions -> losses or detections."""

from mmdino.heads.base import SetHead
from mmdino.heads.detr import DABDETRHead, DETRHead
from mmdino.heads.dino import DINOHead
from mmdino.heads.iou_aware import AlignLoss, StableLoss

__all__ = ["AlignLoss", "DABDETRHead", "DETRHead", "DINOHead", "SetHead", "StableLoss"]
