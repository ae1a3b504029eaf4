"""One model under test, with its optimiser."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.logging import MessageHub, MMLogger
from mmengine.optim import OptimWrapper, build_optim_wrapper

from mmdino.apis.benchmark import memory, random_weights
from mmdino.apis.benchmark.batches import MadeUpBatches, RealBatches, add_masks
from mmdino.apis.benchmark.entries import Entry
from mmdino.apis.benchmark.flops import count_flops
from mmdino.apis.benchmark.loading import load
from mmdino.apis.benchmark.sizes import at_size
from mmdino.apis.benchmark.timing import timed
from mmdino.apis.benchmark.workload import Batch
from mmdino.apis.detect.images import Preparation
from mmdino.apis.predictions import Predictor, high_threshold
from mmdino.data.annotations import as_name
from mmdino.data.scoring import Detections, Split
from mmdino.data.scoring.records import rows_of
from mmdino.errors import InputError
from mmdino.utils.fixed_weights import Store, fixed_weights

HALVES = {"float16": torch.float16, "bfloat16": torch.bfloat16}
DATA_KEYS = "train_dataloader", "val_dataloader", "test_dataloader", "custom_imports"


class Setup(NamedTuple):
    """What is the same for all subjects. A size is a short side, and None each model's own."""

    device: torch.device
    test_size: int | None = None
    train_size: int | None = None
    against_stock: bool = False
    data_root: Path | None = None  # where the configs' data is now


class Description(NamedTuple):
    parameters: int
    weights: str | None  # where they came from, unless they are random
    classes: tuple[str, ...]
    data: dict[str, Any]  # the part of its config that names its data


class CpuAutocastWrapper(OptimWrapper):
    """mmengine's AmpOptimWrapper refuses a CPU."""

    def __init__(self, dtype: torch.dtype, **options: Any) -> None:
        super().__init__(**options)
        self.dtype = dtype

    @contextmanager
    def optim_context(self, model: torch.nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", self.dtype):
            yield


class Subject:
    def __init__(self, entry: Entry, setup: Setup) -> None:
        MMLogger.get_current_instance().setLevel(logging.ERROR)
        # Some models ask how far their training is.
        progress = {"iter": 0, "epoch": 0, "max_iters": 1, "max_epochs": 1}
        MessageHub.get_current_instance().update_info_dict(progress)
        torch.backends.cuda.matmul.allow_tf32 = entry.precision == "tf32"
        self.entry, self.device, self.half = entry, setup.device, HALVES.get(entry.precision)
        trained = load(entry, setup.against_stock, setup.data_root)
        self.config, self.notes = trained.config, trained.notes
        for_tests = trained._replace(config=at_size(self.config, setup.test_size))
        self.predictor = Predictor(for_tests, self.device)
        self.model = self.predictor.model
        self.model.data_preprocessor.batch_augments = None  # they would choose sizes of their own
        self.preparations = (
            self.predictor.prepare,
            Preparation(at_size(self.config, setup.train_size), trained.dataset_meta),
        )
        counts = [getattr(module, "num_classes", None) for module in self.model.modules()]
        self.class_count = min(filter(None, counts), default=1)
        self.names = tuple(map(as_name, trained.classes))
        self.optimiser: Any = None
        self.derived: Store = {}  # kept between passes, as `mim test` and `detect` keep it
        self.detections: list[int] = []  # in each image that was timed

    def describe(self) -> Description:
        parameters = sum(parameter.numel() for parameter in self.model.parameters())
        data = {key: value for key, value in self.config.to_dict().items() if key in DATA_KEYS}
        weights = self.predictor.weights if self.entry.has_weights else None
        return Description(parameters, weights, self.names, data)

    def use(self, split: Split | None) -> None:
        """Take the images of the steps from this split, or else make them up."""
        self.testing, self.training = (
            MadeUpBatches(prepare) if split is None else RealBatches(prepare, split)
            for prepare in self.preparations
        )
        if not self.entry.has_weights:
            batch = self.testing.for_inference(0, images=2)  # a batch norm needs two
            with self._autocast():
                random_weights.fill_nms(self.model, lambda: self.model.test_step(batch()))

    def _autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, self.half, enabled=self.half is not None)

    @torch.no_grad()
    def flops(self) -> tuple[int, tuple[int, int]]:
        """With the (width, height) of the image that they were counted on."""
        batch = self.testing.example()
        height, width = batch["inputs"][0].shape[1:]
        return count_flops(self.model.eval(), lambda: self.model.test_step(batch)), (width, height)

    def predict(self, split: Split) -> Detections:
        """With the split's labels. Its classes must include the model's."""
        labels = np.array([split.classes.index(name) for name in self.names])
        own = replace(split, classes=self.names, listed=[flags[labels] for flags in split.listed])
        self.model.eval()
        with self._autocast():
            detections = self.predictor.predict(own)
        return detections._replace(labels=labels[detections.labels])

    @torch.no_grad()
    def infer(self, step: int, images: int) -> float:
        pending = self.testing.for_inference(step, images)

        def detect() -> None:
            for sample in self.model.test_step(pending()):
                if "bboxes" not in sample.get("pred_instances", ()):
                    raise InputError("It predicts no boxes.")
                self.detections.append(len(rows_of(sample.pred_instances)))

        self.model.eval()
        with self._autocast(), fixed_weights(self.derived):
            return timed(detect, self.device)

    def train(self, step: int, images: int) -> float:
        batch = self.training.for_training(step, images, self.class_count)
        if self.model.with_mask or "'with_mask': True" in repr(self.config.get("train_dataloader")):
            add_masks(batch)
        return self.train_on(batch)

    def train_on(self, batch: Batch) -> float:
        self.optimiser = self.optimiser or self._build_optimiser()
        self.model.train()
        self.derived.clear()
        return timed(lambda: self.model.train_step(batch, self.optimiser), self.device)

    def _build_optimiser(self) -> Any:
        """The config's, at the precision that is asked for, and stepping every time."""
        config = self.config.optim_wrapper
        if "Amp" in str(config.get("type")):
            config.type = "OptimWrapper"
        for option in ("loss_scale", "dtype", "use_fsdp", "accumulative_counts"):
            config.pop(option, None)
        if self.half is not None and self.device.type == "cpu":
            config.update(type=CpuAutocastWrapper, dtype=self.half)
        elif self.half is not None:
            config.update(type="AmpOptimWrapper", dtype=self.half)
        optimiser = build_optim_wrapper(self.model, config)
        # The work is the same, and a model that has had no warm-up cannot diverge.
        for group in optimiser.param_groups:
            group["lr"] = 0.0
        return optimiser

    def short_side(self, kind: str) -> int:
        return (self.testing if kind == "infer" else self.training).shape.short_side

    def reset_peak_memory(self) -> None:
        memory.reset_peak(self.device)

    def peak_memory(self) -> int:
        return memory.peak_bytes(self.device)

    def remarks(self) -> list[str]:
        """What makes its figures unlike those of other models."""
        said = list(self.notes)
        if self.detections and not any(self.detections):
            said.append("It detected nothing in the timed images, so its post-processing was idle.")
        if tiled := self.predictor.prepare.tiled:
            said.append(
                "It goes by tiles of {}x{}, and its figures count them all.".format(*tiled.size)
            )
        if threshold := high_threshold(self.config.model):
            said.append(f"Its score_thr of {threshold} lowers its AP and its latency.")
        return said
