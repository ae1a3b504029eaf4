"""An entry -> its config and its weights, trained or random."""

import re
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import init_default_scope
from mmengine.utils import import_modules_from_strings

from mmdino import zoo
from mmdino.apis.benchmark.entries import Entry
from mmdino.apis.benchmark.random_weights import random_state, without_thresholds
from mmdino.apis.detect.models import Trained, find_model
from mmdino.config.text import read_config
from mmdino.errors import InputError

NOT_IN_STOCK = re.compile(r"(?<='mmdino\.)\w+|early_matches|criterion")


def _without_downloads(config: Any) -> Any:
    if isinstance(config, list):
        return [_without_downloads(item) for item in config]
    if not isinstance(config, dict):
        return config
    if config.get("type") == "mmdino.TimmBackbone":
        return {**config, "pretrained": False}
    return {
        key: _without_downloads(value)
        for key, value in config.items()
        if not (isinstance(value, dict) and value.get("type") == "Pretrained")
    }


def _check_twin(name: str, model: Any) -> None:
    family = zoo.family_of(model)
    if family is None or not family.has_stock_twin:
        twins = (each.type for each in zoo.FAMILIES.values() if each.has_stock_twin)
        raise InputError(
            f"{name} is a {model['type']}. --against-stock needs a model that both mmdet and "
            f"mmdino have: {', '.join(twins)}."
        )
    if found := NOT_IN_STOCK.search(repr([model.get("bbox_head"), model.get("train_cfg")])):
        raise InputError(
            f"{name} has {found[0]}, which stock mmdet lacks. Time it beside a stock config "
            "instead, by naming both."
        )


def _make_stock(config: Config) -> None:
    config.model = zoo.stock_twin(config.model)
    wrapper = config.optim_wrapper
    for part in (wrapper, wrapper.optimizer):
        part.type = part.get("type", "OptimWrapper").removeprefix("mmdino.")


@torch.no_grad()
def load(entry: Entry, against_stock: bool, data_root: Path | None = None) -> Trained:
    """With random weights it has no classes. `against_stock` makes a stock DETR ours."""
    if entry.has_weights:
        trained = find_model(entry.source, entry.checkpoint, data_root)
    else:
        trained = Trained(read_config(Path(entry.source)), {}, (), "random weights", {})
    config = Config(trained.config.to_dict(), cfg_text=" ", filename=entry.source)
    config.merge_from_dict(dict(entry.options))
    if "model" not in config:
        raise InputError(f"{entry.source} sets no model.")
    import_modules_from_strings(**config.get("custom_imports") or {"imports": []})
    init_default_scope(config.get("default_scope") or "mmdet")
    config.model = _without_downloads(config.model)
    if not config.get("optim_wrapper"):
        config.optim_wrapper = {"optimizer": {"type": "AdamW", "lr": 0}}
    if against_stock:
        zoo.make_ours(config.model)
    if entry.stock:
        _check_twin(entry.name, config.model)
    if not entry.has_weights:
        config.model = without_thresholds(config.model)
        trained = trained._replace(state=random_state(config.model))
    if entry.stock:
        _make_stock(config)
    return trained._replace(config=config)
