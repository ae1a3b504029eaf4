"""What would make a data set fail, or mislead, only when a step reaches it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmdet.datasets import CocoDataset as StockCocoDataset
from mmengine import dist
from mmengine.logging import MMLogger

from mmdino.data.image_checks import Expected, Loaded, inspect_images, judge
from mmdino.data.labels import classes_of
from mmdino.data.loading import find_loader
from mmdino.data.reader import load_json
from mmdino.data.repeats import copies_among
from mmdino.engine.parts import share_out
from mmdino.errors import counted, some

Record = dict[str, Any]


def records_of(dataset: Any) -> list[Record]:
    """What the checks need of each image, which is far less than all its annotations."""
    records = []
    for index in range(len(dataset) if hasattr(dataset, "get_data_info") else 0):
        info = dataset.get_data_info(index)
        boxes = sum(not box.get("ignore_flag") for box in info.get("instances", ()))
        keys = "img_path", "img_id", "width", "height"
        records.append({key: info.get(key) for key in keys} | {"boxes": boxes})
    return records


def inspect_files(dataset: Any, records: Sequence[Record]) -> list[Loaded | str] | None:
    """What the data set's loader makes of each file; None if they are not for us to read.

    Each process of a run reads its share, and all learn every outcome.
    """
    loader = find_loader(getattr(dataset, "pipeline", None))
    if loader is None or loader.ignore_empty or loader.backend_args or loader.file_client_args:
        return None
    paths = [record["img_path"] for record in records]
    if any(path is None or "://" in str(path) for path in paths):
        return None
    return share_out(lambda share: inspect_images(share, loader), paths)


def check_files(records: Sequence[Record], outcomes: Sequence[Loaded | str]) -> list[str]:
    images = [
        Expected(r["img_path"], (r["width"], r["height"]) if r["width"] else None) for r in records
    ]
    findings = judge(images, outcomes)
    for warning in findings.warnings:
        MMLogger.get_current_instance().warning(warning)
    return findings.problems


def check_stock_labels(dataset: Any, records: Sequence[Record]) -> Iterator[str]:
    """Stock numbers the listed classes in the file's order, and passes over those it lacks."""
    if type(dataset) is not StockCocoDataset or dataset.test_mode:
        return
    classes = classes_of(dataset) or ()
    if classes != dataset.METAINFO["classes"] or len(dataset.cat_ids) != len(classes):
        categories = load_json(dataset.ann_file, dataset.backend_args)["categories"]
        names = [entry["name"] for entry in categories]
        if [name for name in names if name in classes] != list(classes):
            yield (
                f"The data set lists the classes {some(classes, 20)}, but {dataset.ann_file} has "
                f"{some(names, 20)}. CocoDataset would give boxes the wrong labels. Set its type "
                "to mmdino.CocoDataset, which goes by name."
            )
    if not any(record["boxes"] for record in records):
        MMLogger.get_current_instance().warning(
            f"CocoDataset kept no box of {dataset.ann_file}. mmdino.CocoDataset would say why."
        )


@dist.master_only
def warn_of_leaks(validation: Sequence[Record], training: Sequence[Record]) -> None:
    files, originals = (
        [path for record in records if (path := Path(record["img_path"] or "")).is_file()]
        for records in (validation, training)
    )
    # A config that validates on its very training set does so on purpose.
    if files != originals and (copies := copies_among(files, originals)):
        MMLogger.get_current_instance().warning(
            f"Validation scores will be too high: the training set has {len(copies):,} of its "
            f"{counted(len(validation), 'image')}, byte for byte: {some(copies, 3)}."
        )


def warn_of_full_images(records: Sequence[Record], option: str, limit: int | None) -> None:
    if limit and (full := [record for record in records if record["boxes"] > limit]):
        MMLogger.get_current_instance().warning(
            f"{option} is {limit}, so some boxes cannot be found in {counted(len(full), 'image')} "
            f"with up to {max(record['boxes'] for record in full)}: "
            f"{some([record['img_path'] for record in full], 3)}."
        )
