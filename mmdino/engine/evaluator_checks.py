"""What would make an evaluator fail, or mislead, only after the first epoch."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import PureWindowsPath
from typing import Any

from mmdet.evaluation import CocoMetric as StockCocoMetric
from mmdet.evaluation.evaluator import MultiDatasetsEvaluator
from mmengine.logging import MMLogger

from mmdino.compat.mmdet_fields import truth_of
from mmdino.data.annotations import as_id
from mmdino.data.labels import classes_of
from mmdino.data.metric import CocoMetric
from mmdino.engine.dataset_checks import Record
from mmdino.engine.parts import leaves, scored_parts
from mmdino.errors import InputError, counted, some

USE_OURS = "Set its type to mmdino.CocoMetric, which"


def check_evaluator(stage: str, loop: Any, records: Mapping[int, list[Record]]) -> Iterator[str]:
    """`records` has those of each innermost data set, by its `id`."""
    name, parts = f"{stage}_evaluator", getattr(loop.dataloader.dataset, "datasets", ())
    is_split = isinstance(loop.evaluator, MultiDatasetsEvaluator)
    if is_split and len(loop.evaluator.dataset_prefixes) != len(parts):
        yield (
            f"{name} has {counted(len(loop.evaluator.dataset_prefixes), 'prefix')} in "
            f"dataset_prefixes, so {stage}_dataloader.dataset must be a ConcatDataset of as many."
        )
    for metric, dataset in scored_parts(loop):
        classes = classes_of(dataset) or ()
        if type(metric) not in (CocoMetric, StockCocoMetric):
            continue
        if truth_of(metric) is None:
            steps = getattr(getattr(dataset, "pipeline", None), "transforms", None) or [None]
            if "instances" not in getattr(steps[-1], "meta_keys", ["instances"]):
                yield f"{name} has no ann_file, and so nothing to score against."
            continue
        if isinstance(metric, CocoMetric) and metric.truth is not None:
            files = {as_id(image.id): image.file for image in metric.truth.images}
            try:
                metric.truth.check_classes(classes, trained_on=False)
            except InputError as error:
                yield str(error)
        else:
            content = truth_of(metric).dataset
            files = {as_id(image["id"]): image["file_name"] for image in content["images"]}
            yield from _stock_limits(name, content, classes)
            if any(getattr(leaf, "split", None) for leaf in leaves(dataset)):
                yield (
                    f"{name} would count as missed all the images that the split of "
                    f"{stage}_dataloader leaves out. {USE_OURS} scores only those that are tested."
                )
        strangers = [
            record["img_path"]
            for leaf in leaves(dataset)
            for record in records[id(leaf)]
            if PureWindowsPath(files.get(as_id(record["img_id"]), "")).name
            != PureWindowsPath(record["img_path"]).name
        ]
        if strangers:
            hint = " To score several files, use MultiDatasetsEvaluator." * (len(parts) > 1)
            yield (
                f"{name}.ann_file is not the file of {stage}_dataloader: it lacks, or has other "
                f"ids for, {some(strangers, 3)}.{'' if is_split else hint}"
            )


def _stock_limits(name: str, content: dict[str, Any], classes: Sequence[str]) -> Iterator[str]:
    in_file = [entry["name"] for entry in content["categories"] if entry["name"] in classes]
    if in_file != list(classes):
        yield (
            f"{name} would take the labels of {some(classes, 20)} for {some(in_file, 20)}, the "
            f"order of its file. {USE_OURS} goes by name."
        )
    boxes = content.get("annotations", ())
    if any({"area", "iscrowd"} - box.keys() or isinstance(box["id"], str) for box in boxes):
        yield (
            f"{name} needs 'area', 'iscrowd' and a number as 'id' in every annotation. "
            f"{USE_OURS} does not."
        )
    if any(box["id"] == 0 for box in boxes):
        MMLogger.get_current_instance().warning(
            f"{name} will count the annotation with id 0 as missed. {USE_OURS} can match it."
        )
