"""The one split that all models are scored on, and what keeps a model from being comparable."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.utils import import_modules_from_strings

from mmdino.apis.benchmark.subject import Description
from mmdino.apis.splits import STAGES, read_split
from mmdino.data.scoring import Split
from mmdino.errors import InputError, counted, some


class Request(NamedTuple):
    """The arguments of `read_split`. With none, the test split is used if it is at hand."""

    split: str | None = None
    images: Path | None = None
    data_root: Path | None = None


@contextmanager
def _reading(name: str, model: Description) -> Iterator[Config]:
    """Quietly, since the table's notes say what a data set would log."""
    logger = MMLogger.get_current_instance()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        import_modules_from_strings(**model.data.get("custom_imports") or {"imports": []})
        yield Config(model.data, cfg_text=" ", filename=name)
    except InputError:
        raise
    except Exception as error:  # a data set of the user's may fail in any way
        raise InputError(f"Cannot read its data. {type(error).__name__}: {error}") from error
    finally:
        logger.setLevel(level)


class Data:
    """A split, with the boxes of every class that one of the models knows."""

    def __init__(self, split: Split, name: str, request: Request) -> None:
        self.split, self.name, self.request = split, name, request
        truth = split.truth
        self.classes = [split.classes[n] for n in np.unique(truth.labels[~truth.crowds])]
        self.boxes = int((~truth.crowds).sum())
        self._seen: dict[str, int] = {}

    @classmethod
    def find(cls, models: Sequence[tuple[str, Description]], request: Request) -> "Data":
        """That of the first model whose data is there. Trained models are asked first."""
        classes = list(dict.fromkeys(name for _, model in models for name in model.classes))
        stage, problems = request.split or "test", []
        for name, model in sorted(models, key=lambda pair: pair[1].weights is None):
            if model.weights is None and not any(request):
                break
            try:
                with _reading(name, model) as config:
                    split = read_split(config, classes or None, stage, *request[1:])
            except InputError as error:
                if stage not in STAGES:  # a file is the same for every model
                    raise
                problems.append(f"{name}: {error}")
            else:
                title = f"the {stage} split of {name}" if stage in STAGES else stage
                return cls(split, title, request)
        raise InputError(problems[0])

    def can_score(self, model: Description) -> bool:
        return not set(model.classes).isdisjoint(self.classes)

    def remarks(self, name: str, model: Description) -> list[str]:
        if model.weights is None:
            return ["It has random weights, so no AP."]
        if not self.can_score(model):
            return [
                f"It has no AP, since none of its classes ({some(model.classes)}) is one of the "
                f"split's ({some(self.classes)})."
            ]
        said = []
        if lacking := [each for each in self.classes if each not in model.classes]:
            said.append(f"It lacks the classes {some(lacking)}, whose AP counts as 0.")
        if seen := self._trained_on(name, model):
            said.append(f"It was trained on {counted(seen, 'image')} of the split.")
        return said

    def _trained_on(self, name: str, model: Description) -> int:
        """How many of the images its config has for training, if those are at hand."""
        key = repr(_without_pipelines((model.data.get("train_dataloader") or {}).get("dataset")))
        if key not in self._seen:
            try:
                with _reading(name, model) as config:
                    root = self.request.data_root
                    paths = read_split(config, model.classes, "train", data_root=root).paths
            except InputError:
                paths = []
            own = set(map(os.path.realpath, self.split.paths))
            self._seen[key] = len(own.intersection(map(os.path.realpath, paths)))
        return self._seen[key]


def _without_pipelines(part: Any) -> Any:
    if not isinstance(part, dict):
        return part
    return {key: _without_pipelines(value) for key, value in part.items() if key != "pipeline"}
