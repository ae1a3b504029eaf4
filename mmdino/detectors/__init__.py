"""Detectors wire the parts together, and speak mmdet's DetDataSample."""

from mmdino.compat import inferencer
from mmdino.detectors.detr import DETR
from mmdino.detectors.dino import DINO
from mmdino.detectors.dn_deformable_detr import DNDeformableDETR
from mmdino.detectors.dn_detr import DNDETR

inferencer.install()  # DetInferencer builds its model first, and then its pipeline

__all__ = ["DETR", "DINO", "DNDETR", "DNDeformableDETR"]
