"""Detectors, and the parts that they are made of."""

from mmdino.models import backbones, detectors, heads, layers, losses, matching, necks, tta

__all__ = ["backbones", "detectors", "heads", "layers", "losses", "matching", "necks", "tta"]
