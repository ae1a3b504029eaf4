"""Necks beyond mmdet's own, and the counts that any neck takes from its backbone."""

from mmdino.models.necks.projection import ChannelProjection
from mmdino.models.necks.simple_pyramid import SimpleFeaturePyramid

__all__ = ["ChannelProjection", "SimpleFeaturePyramid"]
