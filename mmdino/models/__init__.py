"""Detectors, and the parts that they are made of."""

from mmdino.compat import ssd_head
from mmdino.models import backbones, detectors, heads, layers, losses, matching, necks, tta

ssd_head.install()

__all__ = ["backbones", "detectors", "heads", "layers", "losses", "matching", "necks", "tta"]
