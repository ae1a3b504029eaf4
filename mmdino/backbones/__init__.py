"""What the papers need of a backbone beyond mmdet's own, and a faster way to run its ResNets."""

from mmdino.backbones.dilated import ResNetDC5

__all__ = ["ResNetDC5"]
