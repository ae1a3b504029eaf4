"""Decoder output -> predictions -> losses or detections."""

from mmdino.heads.base import SetHead
from mmdino.heads.dino import DINOHead

__all__ = ["DINOHead", "SetHead"]
