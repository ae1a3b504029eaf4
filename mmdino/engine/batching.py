"""Validate and test with images of one size in batches, and with the weights prepared once."""

from typing import Any

import torch
from mmdet.engine import DetVisualizationHook
from mmengine import hooks
from mmengine.dataset import DefaultSampler
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner, TestLoop, ValLoop
from mmengine.runner.amp import autocast

from mmdino.engine.stopping import StopHook
from mmdino.engine.threshold import ThresholdHook
from mmdino.engine.validation_loss import ValidationLossHook
from mmdino.models.batching import Batch, batch_limit, joined, shape_of, treats_images_alone
from mmdino.models.detectors.base import SetDetector
from mmdino.registry import HOOKS
from mmdino.utils.fixed_weights import Store, fixed_weights
from mmdino.utils.heap import keep_freed_memory

# Between iterations these only read.
ONLOOKERS = {hooks.IterTimerHook, hooks.LoggerHook, hooks.RuntimeInfoHook, hooks.EmptyCacheHook}
ONLOOKERS |= {DetVisualizationHook, StopHook, ThresholdHook, ValidationLossHook}


def _is_onlooker(hook: hooks.Hook, stage: str) -> bool:
    moments = {f"before_{stage}_iter", f"after_{stage}_iter"}
    return type(hook) in ONLOOKERS or moments.isdisjoint(hook.get_triggered_stages())


class _Iterations:
    """Stands in for a loop's `run_iter`. Hooks and the evaluator still get each batch apart."""

    def __init__(self, runner: Runner, loop: Any, stage: str, device: torch.device) -> None:
        self.runner, self.loop, self.stage, self.device = runner, loop, stage, device
        self.waiting: list[tuple[int, Batch]] = []
        self.derived: Store = {}  # it ends with this pass, before anything can change the weights

    def __call__(self, index: int, batch: Batch) -> None:
        shape = shape_of(batch)
        if self.waiting and shape != shape_of(self.waiting[0][1]):
            self._run()
        self.waiting.append((index, batch))
        images = len(batch["inputs"]) * (len(self.waiting) + 1)
        is_full = shape is None or images > batch_limit(batch["inputs"][0], self.device)
        if is_full or index + 1 == len(self.loop.dataloader):
            self._run()

    @torch.no_grad()
    def _run(self) -> None:
        waiting, self.waiting, runner, outputs = self.waiting, [], self.runner, None
        step = getattr(runner.model, f"{self.stage}_step")
        for index, batch in waiting:
            runner.call_hook(f"before_{self.stage}_iter", batch_idx=index, data_batch=batch)
            if outputs is None:
                with autocast(enabled=self.loop.fp16), fixed_weights(self.derived):
                    outputs = iter(step(joined([each for _, each in waiting])))
            own = [next(outputs) for _ in batch["inputs"]]
            self.loop.evaluator.process(data_samples=own, data_batch=batch)
            given = {"batch_idx": index, "data_batch": batch, "outputs": own}
            runner.call_hook(f"after_{self.stage}_iter", **given)


@HOOKS.register_module()
class BatchingHook(hooks.Hook):
    """It stands aside for a loop, sampler, hook or module of the user's, which might notice."""

    priority = "LOWEST"  # after the hooks that swap weights in, or that hook into the model

    def before_val_epoch(self, runner: Runner) -> None:
        self._begin(runner, runner.val_loop, "val")

    def before_test_epoch(self, runner: Runner) -> None:
        self._begin(runner, runner.test_loop, "test")

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._end(runner.val_loop)

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        self._end(runner.test_loop)

    def _end(self, loop: Any) -> None:
        if isinstance(vars(loop).get("run_iter"), _Iterations):
            del loop.run_iter

    def _begin(self, runner: Runner, loop: Any, stage: str) -> None:
        self._end(loop)
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        loader = runner.cfg.get(f"{stage}_dataloader") or {}
        if (
            type(loop) in (ValLoop, TestLoop)
            and "run_iter" not in vars(loop)
            and type(loop.dataloader.sampler) is DefaultSampler
            and not (loader.get("collate_fn") or loader.get("batch_sampler"))
            and isinstance(model, SetDetector)
            and not runner.cfg.get("compile")
            and all(_is_onlooker(hook, stage) for hook in runner.hooks)
            and treats_images_alone(model.eval())
        ):
            device = next(model.parameters()).device
            if device.type == "cpu":
                keep_freed_memory()
            loop.run_iter = _Iterations(runner, loop, stage, device)
