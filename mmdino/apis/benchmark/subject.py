"""One model under test, with its optimiser."""

import copy
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.utils import import_modules_from_strings
from torch import nn

from mmdino import zoo
from mmdino.apis.benchmark import workload
from mmdino.apis.benchmark.flops import count_flops
from mmdino.apis.benchmark.memory import peak_process_bytes
from mmdino.apis.benchmark.timing import timed
from mmdino.errors import InputError

HALVES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
NOT_IN_STOCK = re.compile(r"(?<='mmdino\.)\w+|early_matches|criterion")


@dataclass(frozen=True)
class Entry:
    name: str
    config: dict[str, Any]
    stock: bool = False  # build stock mmdet's twin of the config, with the same weights
    precision: str = "float32"


def read_entries(path: Path, options: dict[str, Any], against_stock: bool) -> list[Entry]:
    config = Config.fromfile(path)
    config.merge_from_dict(options)
    name = path.parent.name if path.stem == "config" else path.stem
    keys = "model", "optim_wrapper", "default_scope", "custom_imports"
    parts = {key: value for key, value in config.to_dict().items() if key in keys}
    if not against_stock:
        return [Entry(name, parts)]
    zoo.make_ours(parts["model"])
    model, family = parts["model"], zoo.family_of(parts["model"])
    if family is None or not family.has_stock_twin:
        twins = (each.type for each in zoo.FAMILIES.values() if each.has_stock_twin)
        raise InputError(
            f"{path} is a {parts['model']['type']}. --against-stock needs a model that both mmdet "
            f"and mmdino have: {', '.join(twins)}."
        )
    if found := NOT_IN_STOCK.search(repr([model.get("bbox_head"), model.get("train_cfg")])):
        raise InputError(
            f"{path} has {found[0]}, which stock mmdet lacks. Time it beside a stock config "
            "instead, by naming both."
        )
    return [Entry(name, parts), Entry(name, parts, stock=True)]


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


@torch.no_grad()
def _random_model(config: dict[str, Any]) -> nn.Module:
    torch.manual_seed(0)
    model = zoo.build(Config({"model": _without_downloads(config)}).model)
    model.init_weights()
    # Layers that start at zero would leave every sampling point on a regular grid.
    for name, parameter in model.named_parameters():
        if name.endswith("weight") and not parameter.any():
            parameter.normal_(std=0.05 if parameter.dim() > 1 else 0.2)
    return model


class Subject:
    def __init__(self, entry: Entry, device: torch.device) -> None:
        config = Config(copy.deepcopy(entry.config))
        import_modules_from_strings(**config.get("custom_imports", {"imports": []}))
        init_default_scope(config.get("default_scope", "mmdet"))
        MMLogger.get_current_instance().setLevel(logging.ERROR)
        self.model: Any = _random_model(entry.config["model"])
        self.optimiser_config = config.get("optim_wrapper")
        if entry.stock:
            twin = zoo.stock_twin(_without_downloads(entry.config["model"]))
            self.model = zoo.build(twin, self.model.state_dict())
            for part in (self.optimiser_config, self.optimiser_config.optimizer):
                part.type = part.get("type", "OptimWrapper").removeprefix("mmdino.")
        self.model.to(device)
        self.device, self.half = device, HALVES.get(entry.precision)
        torch.backends.cuda.matmul.allow_tf32 = entry.precision == "tf32"
        counts = [m.num_classes for m in self.model.modules() if hasattr(m, "num_classes")]
        self.classes = min(counts, default=1)
        self.optimiser: Any = None

    def parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.model.parameters())

    @torch.no_grad()
    def flops(self, short: int) -> int:
        batch = workload.make_batch(0, [(short, short * 3 // 2)], self.classes)
        return count_flops(self.model.eval(), lambda: self.model.test_step(batch))

    @torch.no_grad()
    def infer(self, step: int, images: int, short: int) -> float:
        batch = workload.make_batch(
            step, workload.inference_sizes(step, images, short), self.classes
        )
        self.model.eval()
        with torch.autocast(self.device.type, self.half, enabled=self.half is not None):
            return timed(lambda: self.model.test_step(batch), self.device)

    def train(self, step: int, images: int, short: int) -> float:
        batch = workload.make_batch(
            step, workload.training_sizes(step, images, short), self.classes
        )
        return self.train_on(batch)

    def train_on(self, batch: workload.Batch) -> float:
        if self.optimiser is None:
            if self.half is not None:
                self.optimiser_config.update(type="AmpOptimWrapper", dtype=self.half)
            self.optimiser = build_optim_wrapper(self.model, self.optimiser_config)
        self.model.train()
        return timed(lambda: self.model.train_step(batch, self.optimiser), self.device)

    def peak_memory(self) -> int:
        """Bytes: of tensors on a GPU, and of the whole process on a CPU."""
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return peak_process_bytes()
