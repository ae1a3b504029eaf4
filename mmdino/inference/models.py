"""A folder or a published name -> a config, weights and class names."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmdet.datasets import CocoDataset
from mmengine.config import Config

from mmdino import zoo
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.checkpoints.sources import fetch, latest_checkpoint
from mmdino.conversion import convert
from mmdino.conversion.model_folder import WEIGHTS

CONVERTED = {"detr-r50": "hf://facebook/detr-resnet-50"}


class Trained(NamedTuple):
    config: Config
    state: dict[str, Any]
    classes: Sequence[str]
    weights: str  # where they came from
    dataset_meta: Mapping[str, Any]  # what the training set said of itself; may be empty


def find_model(name: str | Path) -> Trained:
    """A folder of that name comes before a published model."""
    if Path(name).is_dir():
        return _read(_config_in(Path(name)), str(_weights_in(Path(name))))
    if name in CONVERTED:
        converted = convert(CONVERTED[str(name)])
        assert converted.classes is not None
        address = CONVERTED[str(name)]
        return Trained(converted.config, converted.state, converted.classes, address, {})
    published = zoo.published()
    if name in published:
        return _read(*published[str(name)], CocoDataset.METAINFO["classes"])
    raise FileNotFoundError(
        f"{name} is neither a folder nor a published model ({', '.join([*CONVERTED, *published])})."
        " `mmdino convert` makes a model folder from a checkpoint."
    )


def _read(config: Path, weights: str, classes: Sequence[str] | None = None) -> Trained:
    checkpoint = read_checkpoint(fetch(weights))
    dataset_meta = checkpoint.get("meta", {}).get("dataset_meta", {})
    classes = classes or dataset_meta.get("classes")
    if "state_dict" not in checkpoint or not classes:
        raise ValueError(f"{weights} lacks weights or class names: `mmdino convert` it first.")
    return Trained(Config.fromfile(config), checkpoint["state_dict"], classes, weights, dataset_meta)


def _config_in(folder: Path) -> Path:
    configs = sorted(folder.glob("*.py"))
    if len(configs) != 1:
        names = ", ".join(config.name for config in configs) or "none"
        raise ValueError(f"{folder} must hold exactly one config (.py), and it has {names}.")
    return configs[0]


def _weights_in(folder: Path) -> Path:
    """A model folder's weights; of a training run's, the best if it kept one, else the last."""
    if (folder / WEIGHTS).exists():
        return folder / WEIGHTS
    if best := sorted(folder.glob("best_*.pth"), key=lambda path: path.stat().st_mtime):
        return best[-1]
    if latest := latest_checkpoint(folder):
        return latest
    raise FileNotFoundError(f"{folder} has no {WEIGHTS}, best_*.pth or epoch_*.pth.")
