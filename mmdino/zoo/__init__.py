"""The families of detectors, the configs that ship with them, and the way from one to a model."""

from mmdino.zoo.conditional_detr import CONDITIONAL_DETR
from mmdino.zoo.configs import (
    CONFIGS,
    STOCK_CONFIGS,
    add_imports,
    hub_models,
    load,
    locate,
    published,
    test_pipeline,
)
from mmdino.zoo.deformable_detr import DEFORMABLE_DETR
from mmdino.zoo.detr import DETR
from mmdino.zoo.dino import DINO
from mmdino.zoo.dn_deformable_detr import DN_DEFORMABLE_DETR
from mmdino.zoo.dn_detr import DAB_DETR, DN_DETR
from mmdino.zoo.family import FAMILIES, Family, family_of, register
from mmdino.zoo.models import build, inner_detector, make_ours, stock_twin, with_registered_names
from mmdino.zoo.realtime import DFINE, RTDETR
from mmdino.zoo.thresholds import published_threshold

__all__ = [
    "CONDITIONAL_DETR",
    "CONFIGS",
    "DAB_DETR",
    "DEFORMABLE_DETR",
    "DETR",
    "DFINE",
    "DINO",
    "DN_DEFORMABLE_DETR",
    "DN_DETR",
    "FAMILIES",
    "RTDETR",
    "STOCK_CONFIGS",
    "Family",
    "add_imports",
    "build",
    "family_of",
    "hub_models",
    "inner_detector",
    "load",
    "locate",
    "make_ours",
    "published",
    "published_threshold",
    "register",
    "stock_twin",
    "test_pipeline",
    "with_registered_names",
]
