"""A folder or a published name -> a config, weights and class names."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mmdet.registry import DATASETS
from mmengine.config import Config

from mmdino import zoo
from mmdino.apis.convert import Converted, cache, convert
from mmdino.apis.convert.layouts import transformers_weights
from mmdino.apis.convert.model_folder import CONFIG, WEIGHTS
from mmdino.checkpoints.contents import BY_LABEL, classes_in, dataset_meta_in, tensors_in
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.checkpoints.sources import fetch
from mmdino.checkpoints.threshold import Threshold, threshold_in
from mmdino.config.datasets import datasets_of, file_of, moved
from mmdino.config.text import as_text, read_config
from mmdino.data.labels import COCO_CLASSES, in_file_order, numbers_by_file
from mmdino.data.reader import read_annotations
from mmdino.engine.runs import settings
from mmdino.engine.runs.folder import WorkFolder
from mmdino.errors import InputError

RETRIES = 3
UNSURE_ORDER = (
    "Its classes are named in its config's order. mmdet's CocoDataset numbers them in that of the "
    "training file, which is not here, so if that differs, classes are mixed up. --data-root "
    "names the file's folder."
)


class Trained(NamedTuple):
    config: Config  # of the detector itself, with every type in the model as a registered name
    state: dict[str, Any]
    classes: Sequence[str]
    weights: str  # where they came from
    dataset_meta: Mapping[str, Any]  # what the training set said of itself; may be empty
    threshold: Threshold | None = None  # stored with the weights, or that of a published model
    step: int | None = None  # of the run that saved the weights
    notes: Sequence[str] = ()  # what had to be assumed


def find_model(
    name: str | Path, checkpoint: str | Path | None = None, data_root: Path | None = None
) -> Trained:
    """A folder of that name comes before a published model.

    With a `checkpoint` (a file, an address or a folder), `name` is its work folder or its config.
    `data_root` is where the config's data is now, whose order of classes a stock run may need.
    """
    if not checkpoint and str(name).endswith(".pth") and WorkFolder(Path(name).parent).record:
        name, checkpoint = Path(name).parent, name
    if checkpoint and Path(checkpoint).is_dir():
        checkpoint = weights_in(Path(checkpoint))
    is_transformers = not checkpoint and _is_transformers_folder(Path(name))
    if Path(name).is_dir() and not is_transformers:
        if checkpoint:
            return _from_folder(WorkFolder(name), fetch(str(checkpoint)), data_root)
        for _ in range(RETRIES):
            with suppress(FileNotFoundError):  # a run in progress has replaced the checkpoint
                return _from_folder(WorkFolder(name), weights_in(Path(name)), data_root)
        return _from_folder(WorkFolder(name), weights_in(Path(name)), data_root)
    if checkpoint:
        return _from_config(zoo.locate(str(name)), str(checkpoint), data_root)
    if is_transformers:
        return _from_conversion(convert(str(name)), str(name))
    if address := zoo.hub_models().get(str(name)):
        return _from_hub(str(name), address)
    published = zoo.published()
    if name in published:
        path, address = published[str(name)]
        config, state = read_config(path), read_checkpoint(fetch(address))["state_dict"]
        threshold = zoo.published_threshold(config.model, address)
        return Trained(config, state, COCO_CLASSES, address, {}, threshold)
    if str(name).endswith(".py") and Path(name).is_file():
        raise InputError(f"{name} is a config, and has no weights. Name its work folder.")
    known = ", ".join([*zoo.hub_models(), *published])
    raise FileNotFoundError(
        f"{name} is neither a folder nor a published model ({known})."
        " `mmdino convert` makes a model folder from a checkpoint."
    )


def _from_conversion(converted: Converted, address: str) -> Trained:
    assert converted.classes is not None
    config, state, classes = converted.config, converted.state, converted.classes
    return Trained(config, state, classes, address, {}, converted.threshold)


def _from_hub(name: str, address: str) -> Trained:
    folder = cache.folder_for(name, address)
    if (folder / WEIGHTS).exists():
        with suppress(InputError, OSError):  # a damaged copy is made again
            return _from_folder(WorkFolder(folder), folder / WEIGHTS, None)._replace(
                weights=address
            )
    converted = convert(address)
    cache.keep(converted, folder)
    return _from_conversion(converted, address)


def _is_transformers_folder(path: Path) -> bool:
    is_saved = transformers_weights(path) is not None and (path / "config.json").is_file()
    return is_saved and not (path / WEIGHTS).exists()


def weights_in(path: Path) -> Path:
    """A run's best or last checkpoint, or a model folder's weights."""
    folder, converted = WorkFolder(path), path / WEIGHTS
    has_run = folder.record is not None and folder.last() is not None
    return converted if converted.exists() and not has_run else folder.weights()


def _from_config(path: Path, address: str, data_root: Path | None) -> Trained:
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
    classes = classes_in(checkpoint) or _listed(training_set(config)) or COCO_CLASSES
    classes, notes = _in_label_order(config, classes, checkpoint, data_root)
    found = Trained(config, state, classes, address, dataset_meta_in(checkpoint), notes=notes)
    return _detector_in(found, checkpoint)


def _detector_in(trained: Trained, checkpoint: Mapping[str, Any]) -> Trained:
    config, state = trained.config, trained.state
    if "detector" in config.model:  # a teacher and a student
        prefix = (config.model.get("semi_test_cfg") or {}).get("predict_on", "teacher") + "."
        state = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    config.model = zoo.with_registered_names(zoo.inner_detector(config.model))
    threshold, step = threshold_in(checkpoint), (checkpoint.get("meta") or {}).get("iter")
    classes = tuple(trained.classes)
    return trained._replace(state=state, classes=classes, threshold=threshold, step=step)


def _from_folder(folder: WorkFolder, weights: Path, data_root: Path | None) -> Trained:
    checkpoint = read_checkpoint(weights)
    dataset_meta = dict(checkpoint.get("meta", {}).get("dataset_meta") or {})
    record = folder.record if weights.name != WEIGHTS else None
    classes = classes_in(checkpoint) or dataset_meta.get("classes") or (record and record.classes)
    if "state_dict" not in checkpoint or not classes:
        raise InputError(f"{weights} lacks weights or class names: `mmdino convert` it first.")
    trained = settings.stored_in(checkpoint)
    is_converted = weights.name == WEIGHTS and weights.with_name(CONFIG).exists()
    config = read_config(weights.with_name(CONFIG) if is_converted else folder.config(trained))
    classes, notes = _in_label_order(config, classes, checkpoint, data_root)
    if trained and not dataset_meta.get("category_ids"):
        is_recorded = record is not None and record.classes == list(classes)
        ids = (record and is_recorded and record.category_ids) or _category_ids(config, classes)
        dataset_meta |= {"category_ids": tuple(ids)} if ids else {}
    state = checkpoint["state_dict"]
    found = Trained(config, state, classes, str(weights), dataset_meta, notes=notes)
    return _detector_in(found, checkpoint)


def training_set(config: Config) -> Mapping[str, Any]:
    return next(iter(datasets_of(config, "train")), {})


def _kind(dataset: Mapping[str, Any]) -> Any:
    """The class of a data set, or None if it is not at hand."""
    kind = dataset.get("type")
    with suppress(ImportError):
        return DATASETS.get(kind) if isinstance(kind, str) else kind


def _listed(dataset: Mapping[str, Any]) -> tuple[str, ...]:
    metainfo = getattr(_kind(dataset), "METAINFO", {}) | dict(dataset.get("metainfo") or {})
    classes = metainfo.get("classes") or ()
    return (classes,) if isinstance(classes, str) else tuple(classes)


def _in_label_order(
    config: Config, classes: Sequence[str], checkpoint: dict[str, Any], data_root: Path | None
) -> tuple[tuple[str, ...], list[str]]:
    """With notes. A run of mmdet's own tools stores the list of classes, and not their labels."""
    dataset, classes, meta = training_set(config), tuple(classes), checkpoint.get("meta") or {}
    # Our checks store the ids once they have seen that the two orders agree.
    is_known = BY_LABEL in meta or dataset_meta_in(checkpoint).get("category_ids")
    is_coco = classes == COCO_CLASSES and not dataset.get("metainfo")
    if is_known or is_coco or len(classes) == 1:
        return classes, []
    if not numbers_by_file(_kind(dataset)) or _listed(dataset) != classes:
        return classes, []
    for stage in ("train", "val", "test"):
        part: Mapping[str, Any] = next(iter(datasets_of(config, stage)), {})
        with suppress(InputError, KeyError, TypeError):  # the data need not be here
            order = in_file_order(classes, file_of(moved(part, data_root)))
            # Validation meant something only in training's order. A test file can only confirm.
            if stage != "test" or order == classes:
                return order, []
    return classes, [UNSURE_ORDER]


def _category_ids(config: Config, classes: Sequence[str]) -> list[Any] | None:
    """From the training file, for a checkpoint that does not store them."""
    dataset = training_set(config)
    if "ann_file" not in dataset or tuple(classes) == COCO_CLASSES:
        return None
    try:
        ids = read_annotations(file_of(dataset)).categories
    except InputError:  # the data need not be where the model is used
        return None
    return [ids.get(name) for name in classes]
