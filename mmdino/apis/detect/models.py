"""A folder or a published name -> a config, weights and class names."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mmdet.datasets import CocoDataset
from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.convert import convert
from mmdino.apis.convert.model_folder import CONFIG, WEIGHTS
from mmdino.checkpoints.contents import classes_in, dataset_meta_in, tensors_in
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.checkpoints.sources import fetch
from mmdino.checkpoints.threshold import Threshold, threshold_in
from mmdino.config.text import as_text, read_config
from mmdino.data.reader import read_annotations
from mmdino.engine.runs import settings
from mmdino.engine.runs.folder import WorkFolder
from mmdino.errors import InputError

RETRIES = 3
STOCK_DATASET = ("CocoDataset", "mmdet.CocoDataset", "mmdet.datasets.coco.CocoDataset")


class Trained(NamedTuple):
    config: Config  # of the detector itself, with every type in the model as a registered name
    state: dict[str, Any]
    classes: Sequence[str]
    weights: str  # where they came from
    dataset_meta: Mapping[str, Any]  # what the training set said of itself; may be empty
    threshold: Threshold | None = None  # stored with the weights, or that of a published model
    step: int | None = None  # of the run that saved the weights


def find_model(name: str | Path, checkpoint: str | Path | None = None) -> Trained:
    """A folder of that name comes before a published model.

    With a `checkpoint` (a file or an address), `name` is its work folder or its config.
    """
    if Path(name).is_dir():
        if checkpoint:
            return _from_folder(WorkFolder(name), fetch(str(checkpoint)))
        for _ in range(RETRIES):
            with suppress(FileNotFoundError):  # a run in progress has replaced the checkpoint
                return _from_folder(WorkFolder(name), weights_in(Path(name)))
        return _from_folder(WorkFolder(name), weights_in(Path(name)))
    if checkpoint:
        return _from_config(zoo.locate(str(name)), str(checkpoint))
    if address := zoo.hub_models().get(str(name)):
        converted = convert(address)
        assert converted.classes is not None
        config, state, classes = converted.config, converted.state, converted.classes
        return Trained(config, state, classes, address, {}, converted.threshold)
    published = zoo.published()
    if name in published:
        path, address = published[str(name)]
        config, state = read_config(path), read_checkpoint(fetch(address))["state_dict"]
        threshold = zoo.published_threshold(config.model, address)
        return Trained(config, state, CocoDataset.METAINFO["classes"], address, {}, threshold)
    if str(name).endswith(".py") and Path(name).is_file():
        raise InputError(f"{name} is a config, and has no weights. Name its work folder.")
    known = ", ".join([*zoo.hub_models(), *published])
    raise FileNotFoundError(
        f"{name} is neither a folder nor a published model ({known})."
        " `mmdino convert` makes a model folder from a checkpoint."
    )


def weights_in(path: Path) -> Path:
    """A run's best or last checkpoint, or a model folder's weights."""
    folder, converted = WorkFolder(path), path / WEIGHTS
    has_run = folder.record is not None and folder.last() is not None
    return converted if converted.exists() and not has_run else folder.weights()


def _from_config(path: Path, address: str) -> Trained:
    config, checkpoint = read_config(path), read_checkpoint(fetch(address))
    if "model" not in config:
        raise InputError(f"{path} sets no model.")
    try:
        state = tensors_in(checkpoint)
    except InputError as error:
        raise InputError(f"Cannot load {address}. {error}") from error
    trained = settings.stored_in(checkpoint)
    # Stock's configs have changed since its zoo's runs, so only ours can be held to theirs.
    is_ours = trained is not None and "mmdino." in str(trained["model"])
    given = settings.parse(as_text(config)) if is_ours else None
    if trained and given and (changes := settings.network_changes(trained, given)):
        heading = f"{address} was trained as another network than that of {path}."
        raise InputError.of_all(heading, [f"{change}." for change in changes])
    listed = (training_set(config).get("metainfo") or {}).get("classes")
    listed = (listed,) if isinstance(listed, str) else listed
    classes = classes_in(checkpoint) or listed or CocoDataset.METAINFO["classes"]
    classes = _in_label_order(config, classes)
    dataset_meta = dataset_meta_in(checkpoint)
    return _detector_in(Trained(config, state, classes, address, dataset_meta), checkpoint)


def _detector_in(trained: Trained, checkpoint: Mapping[str, Any]) -> Trained:
    config, state = trained.config, trained.state
    if "detector" in config.model:  # a teacher and a student
        prefix = (config.model.get("semi_test_cfg") or {}).get("predict_on", "teacher") + "."
        state = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    config.model = zoo.with_registered_names(zoo.inner_detector(config.model))
    threshold, step = threshold_in(checkpoint), (checkpoint.get("meta") or {}).get("iter")
    classes = tuple(trained.classes)
    return trained._replace(state=state, classes=classes, threshold=threshold, step=step)


def _from_folder(folder: WorkFolder, weights: Path) -> Trained:
    checkpoint = read_checkpoint(weights)
    dataset_meta = dict(checkpoint.get("meta", {}).get("dataset_meta") or {})
    record = folder.record if weights.name != WEIGHTS else None
    classes = classes_in(checkpoint) or dataset_meta.get("classes") or (record and record.classes)
    if "state_dict" not in checkpoint or not classes:
        raise InputError(f"{weights} lacks weights or class names: `mmdino convert` it first.")
    trained = settings.stored_in(checkpoint)
    is_converted = weights.name == WEIGHTS and weights.with_name(CONFIG).exists()
    config = read_config(weights.with_name(CONFIG) if is_converted else folder.config(trained))
    state, classes = checkpoint["state_dict"], _in_label_order(config, classes)
    if trained and not dataset_meta.get("category_ids"):
        is_recorded = record is not None and record.classes == list(classes)
        ids = (record and is_recorded and record.category_ids) or _category_ids(config, classes)
        dataset_meta |= {"category_ids": tuple(ids)} if ids else {}
    return _detector_in(Trained(config, state, classes, str(weights), dataset_meta), checkpoint)


def training_set(config: Config) -> Mapping[str, Any]:
    dataset = (config.get("train_dataloader") or {}).get("dataset") or {}
    while "dataset" in dataset or "datasets" in dataset:
        dataset = dataset.get("dataset") or dataset["datasets"][0]
    return dataset


def _in_label_order(config: Config, classes: Sequence[str]) -> tuple[str, ...]:
    """mmdet's CocoDataset numbers the listed classes in its file's order, yet stores the list."""
    dataset, classes = training_set(config), tuple(classes)
    listed = (dataset.get("metainfo") or {}).get("classes") or ()
    if dataset.get("type") not in STOCK_DATASET or tuple(listed) != classes:
        return classes
    try:
        file = Path(dataset.get("data_root") or "", dataset["ann_file"])
        categories = json.loads(file.read_bytes())["categories"]
    except (OSError, KeyError, ValueError):  # the data need not be where the model is used
        return classes
    numbered = dict.fromkeys(each["name"] for each in categories if each["name"] in classes)
    return (*numbered, *(name for name in classes if name not in numbered))


def _category_ids(config: Config, classes: Sequence[str]) -> list[Any] | None:
    """From the training file, for a checkpoint that does not store them."""
    dataset = training_set(config)
    if "ann_file" not in dataset or tuple(classes) == CocoDataset.METAINFO["classes"]:
        return None
    try:
        ids = read_annotations(Path(dataset.get("data_root") or "", dataset["ann_file"])).categories
    except InputError:  # the data need not be where the model is used
        return None
    return [ids.get(name) for name in classes]
