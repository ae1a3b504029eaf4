"""The data sets that a config names, without building them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any


def _innermost(dataset: Mapping[str, Any]) -> list[Any]:
    inner = [dataset["dataset"]] if "dataset" in dataset else dataset.get("datasets")
    return [leaf for part in inner for leaf in _innermost(part)] if inner else [dataset]


def datasets_of(config: Any, stage: str) -> list[Any]:
    """The options of each one inside any wrappers. They are the config's own, not copies."""
    dataset = (config.get(f"{stage}_dataloader") or {}).get("dataset")
    return _innermost(dataset) if dataset else []


def file_of(options: Mapping[str, Any]) -> Path:
    """A data set's annotations."""
    return Path(options.get("data_root") or "", options.get("ann_file", ""))


def moved(options: Mapping[str, Any], root: Path | None) -> dict[str, Any]:
    """A copy with `root`, if there is one, in place of the data set's `data_root`."""
    if root is None:
        return dict(options)
    old = Path(options.get("data_root") or "")

    def inside(path: str) -> str:
        return str(Path(path).relative_to(old)) if Path(path).is_relative_to(old) else path

    prefixes = {key: inside(path) for key, path in (options.get("data_prefix") or {}).items()}
    paths = {"data_root": str(root), "ann_file": inside(options.get("ann_file", ""))}
    return dict(options) | paths | ({"data_prefix": prefixes} if prefixes else {})
