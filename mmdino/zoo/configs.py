"""The configs that ship with the package, and the published weights of each."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import mmdet
import mmengine
from mmengine.config import Config

from mmdino.zoo.family import FAMILIES

CONFIGS = Path(__file__).parents[1] / ".mim" / "configs"
STOCK_CONFIGS = Path(mmdet.__file__).parent / ".mim" / "configs"


def load(name: str) -> Config:
    return Config.fromfile(CONFIGS / name)


def locate(config: str) -> Path:
    """The file itself, or else the one of ours or of mmdet's that has its name."""
    if Path(config).is_file():
        return Path(config)
    for path in (*CONFIGS.glob("*/*.py"), *STOCK_CONFIGS.glob("*/*.py")):
        if config in (path.name, path.stem):
            return path
    raise FileNotFoundError(f"{config} is neither a file nor the name of an installed config.")


def published() -> dict[str, tuple[Path, str]]:
    """The model index's short names, with the config and the weights of each."""
    indexes = {(CONFIGS / family.config).with_name("metafile.yml") for family in FAMILIES.values()}
    models = [
        {**model, "Config": index.with_name(Path(model["Config"]).name)}
        for index in sorted(filter(Path.exists, indexes))
        for model in mmengine.load(index)["Models"]
    ]
    return {m["Alias"]: (m["Config"], m["Weights"]) for m in models if "Alias" in m}


def test_pipeline(config: Config) -> list[Any]:
    dataset = (config.get("test_dataloader") or config.val_dataloader).dataset
    while "pipeline" not in dataset:  # a wrapper of other data sets
        dataset = dataset.dataset if "dataset" in dataset else dataset.datasets[0]
    return copy.deepcopy(dataset.pipeline)


def add_imports(config: Config, source: Config) -> None:
    """A model that is taken from `source` still needs the modules that register its parts."""
    names = (source.get("custom_imports") or {}).get("imports") or []
    names = [names] if isinstance(names, str) else names
    config.custom_imports.imports = list(dict.fromkeys([*config.custom_imports.imports, *names]))


def hub_models() -> dict[str, str]:
    """The short names of models in another layout, with the address of each."""
    return {name: url for family in FAMILIES.values() for name, url in family.hub_models.items()}


def stretches(part: Any) -> Iterator[Any]:
    """The steps, anywhere in this part of a config, that give every image one size."""
    if isinstance(part, dict) and part.get("type") == "Resize" and not part.get("keep_ratio"):
        yield part
    if isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            yield from stretches(inner)
