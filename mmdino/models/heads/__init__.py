"""Decoder output -> predictions -> detections."""

from mmdino.models.heads.base import SetHead
from mmdino.models.heads.deformable import DeformableDETRHead, DINOHead
from mmdino.models.heads.detr import DABDETRHead, DETRHead

__all__ = ["DABDETRHead", "DETRHead", "DINOHead", "DeformableDETRHead", "SetHead"]
