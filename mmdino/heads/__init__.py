"""Decoder output -> predictions -> losses or detections."""

from mmdino.heads.base import SetHead
from mmdino.heads.detr import DABDETRHead, DETRHead
from mmdino.heads.dino import DINOHead

__all__ = ["DABDETRHead", "DETRHead", "DINOHead", "SetHead"]
