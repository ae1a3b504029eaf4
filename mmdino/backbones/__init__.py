"""Backbones beyond mmdet's own, and a faster way to run its ResNets."""

from mmdino.backbones.dilated import ResNetDC5
from mmdino.backbones.dinov2 import DINOv2
from mmdino.backbones.simple_pyramid import SimpleFeaturePyramid
from mmdino.backbones.timm_backbone import TimmBackbone

__all__ = ["DINOv2", "ResNetDC5", "SimpleFeaturePyramid", "TimmBackbone"]
