"""Labelled images: one reader of annotations, one of images, and what is built on them."""

from mmdino.data import augmentation
from mmdino.data.dataset import CocoDataset
from mmdino.data.loading import LoadImage
from mmdino.data.metric import CocoMetric
from mmdino.data.sampler import TileSampler
from mmdino.data.tiling import RandomTile, Tiled

__all__ = [
    "CocoDataset",
    "CocoMetric",
    "LoadImage",
    "RandomTile",
    "TileSampler",
    "Tiled",
    "augmentation",
]
