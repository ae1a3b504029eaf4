"""Backbones beyond mmdet's own, and a faster way to run its ResNets."""

from mmdino.models.backbones.dilated import ResNetDC5
from mmdino.models.backbones.dinov2 import DINOv2
from mmdino.models.backbones.hgnet import HGNetV2
from mmdino.models.backbones.resnet_vd import ResNetVd
from mmdino.models.backbones.timm_backbone import TimmBackbone

__all__ = ["DINOv2", "HGNetV2", "ResNetDC5", "ResNetVd", "TimmBackbone"]
