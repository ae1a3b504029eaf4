"""One list of class names for a run's model, data sets and evaluators."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmengine.runner import Runner

from mmdino.checkpoints.contents import classes_in
from mmdino.compat.metainfo import own_metainfo
from mmdino.compat.runner import built_loops
from mmdino.data import CocoDataset
from mmdino.data.labels import classes_of, numbers_by_file
from mmdino.engine.parts import detector_of, leaves, scored_parts, wrapped
from mmdino.errors import InputError, counted, some


def stored_classes(runner: Runner, checkpoint: dict[str, Any]) -> tuple[str, ...] | None:
    """To set against the run's own. mmdet's CocoDataset gives only a list, so lists meet."""
    datasets = (loop.dataloader.dataset for loop in built_loops(runner).values())
    first = next((leaf for dataset in datasets for leaf in leaves(dataset)), None)
    return classes_in(checkpoint, as_listed=numbers_by_file(type(first)))


def settle_classes(
    runner: Runner, stored: Sequence[str] | None = None, stored_ids: Mapping[str, Any] | None = None
) -> tuple[str, ...] | None:
    """Give all loops the training set's names or, in a test that lists none, the `stored` ones.

    `stored_ids` are a checkpoint's category ids by name, for a file that has no categories.
    """
    loops = built_loops(runner)
    if not loops:
        return None
    parts = list(leaves(next(iter(loops.values())).dataloader.dataset))
    # A part that takes its names from its file can take another part's as well.
    source = next((part for part in parts if getattr(part, "lists_classes", True)), parts[0])
    if (classes := classes_of(source)) is None:
        return None
    count = getattr(getattr(detector_of(runner), "bbox_head", None), "num_classes", None)
    origin = f"the data set {getattr(source, 'ann_file', '')}"
    if isinstance(source, CocoDataset):
        if stored and "train" not in loops and not source.lists_classes:
            classes, origin = tuple(stored), "the checkpoint"
        elif count != len(classes):
            classes = tuple(name for name in classes if name not in source.dummies)
    ids = [stored_ids.get(name) for name in classes] if stored_ids else []
    for loop in loops.values():
        dataset = loop.dataloader.dataset
        rename_classes(dataset, classes, ids)
        if hasattr(loop, "evaluator") and hasattr(dataset, "metainfo"):
            loop.evaluator.dataset_meta = runner.visualizer.dataset_meta = dataset.metainfo
            for metric, part in scored_parts(loop):
                metric.dataset_meta = part.metainfo
    if count not in (None, len(classes)):
        raise InputError(
            f"model.bbox_head.num_classes is {count}, but {origin} has "
            f"{counted(len(classes), 'class')}: {some(classes, 20)}."
        )
    return classes


def rename_classes(dataset: Any, classes: tuple[str, ...], stored_ids: Sequence[Any]) -> None:
    if isinstance(dataset, CocoDataset):
        dataset.use_classes(classes, stored_ids)
    elif inner := wrapped(dataset):
        for part in inner:
            rename_classes(part, classes, stored_ids)
        metainfo = own_metainfo(dataset)  # a wrapper keeps its own copy
        metainfo.update(getattr(inner[0], "metainfo", {}))
        if "cumulative_sizes" in vars(dataset):  # a part's length may follow from its classes
            metainfo["cumulative_sizes"] = dataset.cumulative_sizes = dataset.cumsum(inner)
    elif classes_of(dataset) not in (None, classes):
        raise InputError(
            f"{getattr(dataset, 'ann_file', 'A data set')} is read with the classes "
            f"{some(classes_of(dataset) or (), 20)}, but the model's are {some(classes, 20)}. "
            "Give every data set the same metainfo.classes."
        )
    elif len(ids := getattr(dataset, "cat_ids", None) or ()) == len(classes):
        own_metainfo(dataset)["category_ids"] = tuple(ids)  # mmdet's CocoDataset, by label
