"""COCO-format data: one reader, and the data set and checks that are built on it."""

from mmdino.data.dataset import CocoDataset

__all__ = ["CocoDataset"]
