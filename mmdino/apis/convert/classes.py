"""The papers' models have a row for each category id; mmdet's have one for each class."""

from collections.abc import Sequence
from pathlib import Path

from mmdino.apis.convert.records import Converted
from mmdino.data.coco_categories import COCO_IDS, COCO_NAMES, COCO_ROWS
from mmdino.data.reader import read_annotations
from mmdino.errors import InputError, some


def name_classes(
    converted: Converted, by_class: Sequence[str], all_classes: bool, annotations: Path | None
) -> None:
    """Give every row a name, in the config too. Ids with no category go, unless `all_classes`.

    `by_class` names the tensors that have the rows.
    """
    config = converted.config
    rows = config.model.bbox_head.num_classes
    is_unnamed = converted.classes is None and annotations is None
    if is_unnamed and converted.packs_coco and rows == len(COCO_NAMES):
        converted.classes = COCO_NAMES
        converted.assumed.append(
            "that its 80 classes are COCO's (for your own, give `mmdino convert` your annotation "
            "file as --classes)"
        )
    if converted.classes is None:
        names = _category_names(converted, annotations)
        ids = sorted(names) if names and not all_classes else list(range(rows))
        for name in by_class:  # a row after the ids is "no object" or "unknown"
            tensor = converted.state[name]
            converted.state[name] = tensor[[*ids, *range(rows, len(tensor))]]
        config.model.bbox_head.num_classes = len(ids)
        converted.classes = tuple(names.get(row, f"id {row}") for row in ids)
        converted.dataset_meta = {"category_ids": tuple(ids)}
    elif annotations is not None:
        raise InputError("--classes is for a model with a row for each category id, and it is not.")
    elif len(converted.classes) != rows:
        raise InputError(f"It names {len(converted.classes)} classes, but its head has {rows}.")
    if tuple(converted.classes) != COCO_NAMES:
        for loader in (config.train_dataloader, config.val_dataloader, config.test_dataloader):
            loader.dataset.metainfo = {"classes": tuple(converted.classes)}


def _category_names(converted: Converted, annotations: Path | None) -> dict[int, str]:
    """By id, as far as they are known."""
    rows = converted.config.model.bbox_head.num_classes
    if annotations is not None:
        categories = read_annotations(annotations).categories
        if rowless := [key for key in categories.values() if key not in range(rows)]:
            raise InputError(
                f"Its rows are for the ids 0 to {rows - 1}, and {annotations} has {some(rowless)}."
            )
        return {int(key or 0): name for name, key in categories.items()}
    if rows != COCO_ROWS:
        return {}
    if not converted.is_coco:  # the papers' scripts keep 91 rows for any data, unless told not to
        converted.assumed.append(
            "that its 91 rows are COCO's categories (for your own, give `mmdino convert` your "
            "annotation file as --classes; --all-classes keeps every row)"
        )
    return dict(zip(COCO_IDS, COCO_NAMES, strict=True))
