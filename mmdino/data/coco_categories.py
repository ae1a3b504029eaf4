"""COCO's 80 classes, and their ids among its 91."""

from mmdet.datasets import CocoDataset

COCO_ROWS = 91
COCO_IDS = sorted(set(range(COCO_ROWS)) - {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83})
COCO_NAMES = CocoDataset.METAINFO["classes"]
