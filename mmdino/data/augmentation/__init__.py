"""The augmentation of RT-DETR, D-FINE and DEIM, where mmdet's transforms differ from theirs."""

from mmdino.data.augmentation.batches import BatchMixup, BatchResize
from mmdino.data.augmentation.colour import DistortColour
from mmdino.data.augmentation.geometry import IoUCrop, LimitSize, Mosaic
from mmdino.data.augmentation.stages import InStage

__all__ = [
    "BatchMixup",
    "BatchResize",
    "DistortColour",
    "InStage",
    "IoUCrop",
    "LimitSize",
    "Mosaic",
]
