"""Turn augmentations on and off as a run goes by."""

from collections.abc import Iterator, Sequence
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from torch import nn

from mmdino.config.building import build_part
from mmdino.config.options import Options, Share, check, checked, unscoped, wrong
from mmdino.data.augmentation.stages import InStage, staged_steps
from mmdino.engine.parts import detector_of, wrapped
from mmdino.engine.position import is_by_epoch, planned, progress
from mmdino.errors import InputError, some
from mmdino.registry import HOOKS, MODELS


def _steps_of(dataset: Any) -> Iterator[InStage]:
    yield from staged_steps(getattr(dataset, "pipeline", None))
    for inner in wrapped(dataset):
        yield from _steps_of(inner)


@HOOKS.register_module()
class StagesHook(Hook):
    """Says when each stage of the augmentation lasts, in shares of the run.

    So the stages follow `max_epochs`, and a resumed run needs no state to find its own. They change
    at the nearest epoch. In a loop by iterations, batches that were loaded ahead change late.

    Args:
        spans: Each stage's (start, end), or None for never. `InStage` steps name a stage.
        batch_augments: For some of the stages, a module that changes each training batch after the
            model's data preprocessor, or None. They are here so that a model's config has none.
    """

    config_path = "default_hooks.stages"

    @checked()
    def __init__(self, spans: Options, batch_augments: Options | None = None) -> None:
        self.spans = unscoped(spans)
        for name, span in self.spans.items():
            check(f"{self.config_path}.spans", name, span, Sequence[Share] | None)
            if span is not None and (len(span) != 2 or span[0] > span[1]):
                raise wrong(f"{self.config_path}.spans", name, span, "(start, end), rising")
        self.batch_augments = {
            name: build_part(MODELS, config, f"{self.config_path}.batch_augments.{name}")
            for name, config in unscoped(batch_augments).items()
            if config is not None
        }
        self.steps: list[InStage] = []
        self.stages: list[str] | None = None  # those that last now
        self.models_own: Any = None

    def before_train(self, runner: Runner) -> None:
        self.steps = list(_steps_of(runner.train_dataloader.dataset))
        self.used = {step.stage for step in self.steps} | self.batch_augments.keys()
        if unknown := sorted(self.used - self.spans.keys()):
            raise InputError(
                f"The augmentation has the stages {some(unknown)}, which {self.config_path}.spans "
                f"lacks. It has {some(self.spans)}."
            )
        if self.batch_augments and not hasattr(_preprocessor(runner), "batch_augments"):
            raise InputError(
                f"{self.config_path}.batch_augments needs a model with a DetDataPreprocessor."
            )

    def _follow(self, runner: Runner) -> list[str]:
        done, length = progress(runner), planned(runner)
        stages = [
            name
            for name, span in self.spans.items()
            if name in self.used
            and span
            and round(span[0] * length) <= done < round(span[1] * length)
        ]
        if stages != self.stages:
            self.stages = stages
            for step in self.steps:
                step.is_on.share_memory_().fill_(step.stage in stages)  # a deep copy is not shared
            when = f"{'epoch' if is_by_epoch(runner) else 'step'} {done + 1}"
            runner.logger.info(f"Augmentation stages from {when}: {some(stages) or 'none'}.")
        return stages

    def before_train_epoch(self, runner: Runner) -> None:
        self._follow(runner)  # before the workers load the epoch's first batches

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        stages = self._follow(runner)
        if self.batch_augments:
            preprocessor = _preprocessor(runner)
            self.models_own = preprocessor.batch_augments
            staged = [module for name, module in self.batch_augments.items() if name in stages]
            preprocessor.batch_augments = nn.ModuleList([*(self.models_own or ()), *staged])

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if self.batch_augments:
            _preprocessor(runner).batch_augments = self.models_own


def _preprocessor(runner: Runner) -> Any:
    return detector_of(runner).data_preprocessor
