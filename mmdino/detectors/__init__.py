"""Detectors wire the parts together, and speak mmdet's DetDataSample."""

from mmdino.detectors.dino import DINO

__all__ = ["DINO"]
