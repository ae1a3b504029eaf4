"""One list of class names for a run's model, data sets and evaluators."""

from collections.abc import Sequence
from typing import Any

from mmengine.runner import Runner

from mmdino.data import CocoDataset
from mmdino.engine.parts import built_loops, detector_of, leaves, wrapped
from mmdino.errors import InputError, counted, some


def classes_of(dataset: Any) -> tuple[str, ...] | None:
    classes = getattr(dataset, "metainfo", {}).get("classes")
    return (classes,) if isinstance(classes, str) else classes and tuple(classes)


def settle_classes(runner: Runner, stored: Sequence[str] | None = None) -> tuple[str, ...] | None:
    """Give all loops the training set's names or, in a test that lists none, the `stored` ones."""
    loops = built_loops(runner)
    if not loops:
        return None
    first = next(iter(loops.values())).dataloader.dataset
    source, classes = next(leaves(first)), classes_of(first)
    if classes is None:
        return None
    count = getattr(getattr(detector_of(runner), "bbox_head", None), "num_classes", None)
    origin = f"the data set {getattr(source, 'ann_file', '')}"
    if isinstance(source, CocoDataset):
        if stored and "train" not in loops and not source.lists_classes:
            classes, origin = tuple(stored), "the checkpoint"
        elif count != len(classes):
            classes = tuple(name for name in classes if name not in source.dummies)
    for loop in loops.values():
        dataset = loop.dataloader.dataset
        _rename(dataset, classes)
        if hasattr(loop, "evaluator"):
            loop.evaluator.dataset_meta = runner.visualizer.dataset_meta = dataset.metainfo
    if count not in (None, len(classes)):
        raise InputError(
            f"model.bbox_head.num_classes is {count}, but {origin} has "
            f"{counted(len(classes), 'class')}: {some(classes, 20)}."
        )
    return classes


def _rename(dataset: Any, classes: tuple[str, ...]) -> None:
    if isinstance(dataset, CocoDataset):
        dataset.use_classes(classes)
    elif inner := wrapped(dataset):
        for part in inner:
            _rename(part, classes)
        dataset._metainfo = inner[0].metainfo  # a wrapper keeps its own copy
    elif classes_of(dataset) not in (None, classes):
        raise InputError(
            f"{getattr(dataset, 'ann_file', 'A data set')} is read with the classes "
            f"{some(classes_of(dataset) or (), 20)}, but the model's are {some(classes, 20)}. "
            "Give every data set the same metainfo.classes."
        )
