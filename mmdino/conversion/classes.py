"""The papers' models have a row for each category id; mmdet's have one for each class."""

from mmdet.datasets import CocoDataset

from mmdino.checkpoints.fitting import BY_CLASS
from mmdino.conversion.records import Converted

COCO_ROWS = 91
COCO_IDS = sorted(set(range(COCO_ROWS)) - {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83})


def name_classes(converted: Converted, all_classes: bool) -> None:
    """Give every row a name, in the config too. COCO's unused ids go, unless `all_classes`."""
    config, coco = converted.config, CocoDataset.METAINFO["classes"]
    rows = config.model.bbox_head.num_classes
    if converted.classes is None and rows == COCO_ROWS and not all_classes:
        for name, tensor in converted.state.items():
            if BY_CLASS.match(name):  # a row after the 91 is "no object" or "unknown"
                converted.state[name] = tensor[[*COCO_IDS, *range(COCO_ROWS, len(tensor))]]
        config.model.bbox_head.num_classes, converted.classes = len(coco), coco
    elif converted.classes is None:
        known = dict(zip(COCO_IDS, coco, strict=True)) if rows == COCO_ROWS else {}
        converted.classes = [known.get(row, f"id {row}") for row in range(rows)]
    elif len(converted.classes) != rows:
        raise ValueError(f"It names {len(converted.classes)} classes, but its head has {rows}.")
    if tuple(converted.classes) != coco:
        for loader in (config.train_dataloader, config.val_dataloader, config.test_dataloader):
            loader.dataset.metainfo = {"classes": tuple(converted.classes)}
