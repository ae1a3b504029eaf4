"""The images and true boxes that a config names for a stage, or that an annotation file has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import DATASETS, DefaultScope

from mmdino.config.datasets import datasets_of, file_of, moved
from mmdino.data import CocoDataset
from mmdino.data.annotations import ImageInfo, as_id, in_order
from mmdino.data.formats.source import usual_images
from mmdino.data.labels import classes_by_label
from mmdino.data.scoring import Split
from mmdino.errors import InputError, counted, some

STAGES = ("val", "test", "train")


class _ScoredDataset(CocoDataset):
    """With what COCO's evaluation needs: each box's stated area, and images in the order of ids."""

    data_list: list[dict[str, Any]]

    def _record(self, image: ImageInfo, labels: dict[str, int]) -> dict[str, Any]:
        record = super()._record(image, labels)
        boxes = (box for box in image.boxes if box.name in labels)
        for instance, box in zip(record["instances"], boxes, strict=True):
            instance["area"] = box.area
        return record

    def full_init(self) -> None:
        super().full_init()
        if not self.serialize_data:
            by_id = {as_id(record["img_id"]): record for record in self.data_list}
            self.data_list = [by_id[key] for key in in_order(by_id)]


def _build(options: dict[str, Any], classes: Sequence[str] | None) -> Any:
    options = options | {"pipeline": [], "test_mode": True, "lazy_init": False}
    kind = options["type"]
    if str(getattr(kind, "__name__", kind)).rpartition(".")[2] != "CocoDataset":
        with DefaultScope.overwrite_default_scope("mmdet"):
            return DATASETS.build(options)
    options = {key: value for key, value in options.items() if key not in ("type", "_scope_")}
    if classes is not None:
        options["metainfo"] = {"classes": tuple(classes)}
    options["serialize_data"] = False
    return _ScoredDataset(**options)


def _of_stage(config: Config, stage: str, data_root: Path | None) -> list[dict[str, Any]]:
    distinct = {repr(part): part for part in datasets_of(config, stage)}
    parts = [moved(part, data_root) for part in distinct.values()]
    if not parts:
        raise InputError(f"{config.filename} has no {stage}_dataloader. Name another split.")
    if missing := [str(file_of(part)) for part in parts if not file_of(part).exists()]:
        raise InputError(
            f"The {stage} split's annotations, {some(missing)}, are not there. Name the data's "
            "folder as --data-root, or an annotation file as --split."
        )
    return parts


def read_split(
    config: Config,
    classes: Sequence[str] | None,
    split: str | Path = "val",
    images: str | Path | None = None,
    data_root: Path | None = None,
) -> Split:
    """The true boxes, labelled by their place in `classes`.

    Args:
        config: Whose data loaders name the splits.
        classes: The model's. The data's classes meet them by name. None takes the data's own.
        split: One of `STAGES`, or what a data set takes as `ann_file`.
        images: The folder of its images; by default the one that goes with it.
        data_root: Where the folder is now that the config's data sets have as `data_root`.
    """
    if split in STAGES:
        if images is not None:
            raise InputError(f"--images goes with an annotation file, and the split is {split}.")
        parts = _of_stage(config, str(split), data_root)
    elif not Path(split).exists():
        raise InputError(f"The split {split} is none of {some(STAGES)}, and no annotation file.")
    elif data_root is not None:
        raise InputError(f"--data-root goes with {some(STAGES)}. For {split}, give --images.")
    else:
        prefix = {"img": str(usual_images(Path(split)) if images is None else images)}
        parts = [{"type": CocoDataset, "ann_file": str(split), "data_prefix": prefix}]
    datasets = [_build(part, classes) for part in parts]
    found = Split.of(datasets, classes or classes_by_label(datasets[0]) or ())
    if missing := [path for path in found.paths if not Path(path).exists()]:
        remedy = "--data-root" if split in STAGES else "--images"
        raise InputError(
            f"The split {split} lacks {counted(len(missing), 'image')}: {some(missing, 3)}. "
            f"{remedy} names their folder."
        )
    if found.truth.crowds.all():
        files = some([str(file_of(part)) for part in parts])
        raise InputError(f"{files} has no box of the model's classes to score it against.")
    return found
