"""Detectors wire the parts together, and speak mmdet's DetDataSample."""

from mmdino.models.detectors.base import SetDetector
from mmdino.models.detectors.conditional_detr import ConditionalDETR
from mmdino.models.detectors.deformable_detr import DeformableDETR
from mmdino.models.detectors.detr import DETR
from mmdino.models.detectors.dfine import DFINE
from mmdino.models.detectors.dino import DINO
from mmdino.models.detectors.dn_deformable_detr import DNDeformableDETR
from mmdino.models.detectors.dn_detr import DNDETR
from mmdino.models.detectors.rtdetr import RTDETR
from mmdino.models.detectors.wiring import Wiring

__all__ = [
    "DETR",
    "DFINE",
    "DINO",
    "DNDETR",
    "RTDETR",
    "ConditionalDETR",
    "DNDeformableDETR",
    "DeformableDETR",
    "SetDetector",
    "Wiring",
]
