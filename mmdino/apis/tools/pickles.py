"""The file that `mmdino test --out` writes: mmdet's list of samples, each with its class names."""

import pickle
from pathlib import Path, PureWindowsPath
from typing import Any

from mmdet.evaluation import DumpDetResults
from mmengine.config import Config

from mmdino import zoo
from mmdino.data.labels import classes_of
from mmdino.engine.classes import rename_classes
from mmdino.errors import InputError, counted

Result = dict[str, Any]


class DumpResults(DumpDetResults):
    """A test may take its classes from the checkpoint, so the config alone cannot name labels."""

    default_prefix = "results"  # it gives no scores, but mmengine warns of a metric with none

    def compute_metrics(self, results: list[Result]) -> dict[str, float]:
        classes = (self.dataset_meta or {}).get("classes")
        return super().compute_metrics([result | {"classes": classes} for result in results])


def read_results(path: str) -> list[Result]:
    content = Path(path).read_bytes()
    try:
        results = pickle.loads(content)
        has_boxes = bool(results) and all("bboxes" in r["pred_instances"] for r in results)
    except Exception:  # another kind of file may fail in any way
        has_boxes = False
    if not has_boxes:
        raise InputError(f"{path} is not a file of boxes that `mmdino test --out` wrote.")
    return list(results)


def _identity(image: dict[str, Any]) -> tuple[str, str]:
    """The folder may have moved since the test."""
    return str(image.get("img_id")), PureWindowsPath(image.get("img_path") or "").name


def align(results: list[Result], path: str, dataset: Any, config: Config) -> list[Result]:
    """Give `dataset` the classes of the results, and return these in the order of its images."""
    classes = results[0].get("classes") or classes_of(dataset) or ()
    count = (zoo.inner_detector(config.get("model") or {}).get("bbox_head") or {}).get(
        "num_classes"
    )
    if "classes" not in results[0] and count not in (None, len(classes)):
        raise InputError(
            f"{path} has no class names, and the model has {count} classes where the test set has "
            f"{len(classes)}. Write it again with `mmdino test --out`."
        )
    rename_classes(dataset, tuple(classes), ())
    images = [_identity(dataset.get_data_info(index)) for index in range(len(dataset))]
    if images == list(map(_identity, results)):
        return results
    by_image = {_identity(result): result for result in results}
    if lacking := [name for key, name in images if (key, name) not in by_image]:
        raise InputError(
            f"{path} is not of the config's test set: it lacks {counted(len(lacking), 'image')}, "
            f"such as {lacking[0]}."
        )
    return [by_image[image] for image in images]
