"""Decoder output -> predictions -> detections."""

from mmdino.models.heads.base import SetHead
from mmdino.models.heads.deformable import DeformableDETRHead, DINOHead
from mmdino.models.heads.detr import DABDETRHead, DETRHead
from mmdino.models.heads.dfine import DFINEHead

__all__ = ["DABDETRHead", "DETRHead", "DFINEHead", "DINOHead", "DeformableDETRHead", "SetHead"]
