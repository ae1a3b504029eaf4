"""A progress bar for short runs."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from tqdm import tqdm

from mmdino.registry import HOOKS


@HOOKS.register_module()
class ProgressBarHook(Hook):
    """Shows the steps done and the latest loss."""

    def before_train(self, runner: Runner) -> None:
        self.bar = tqdm(
            desc="Training",
            total=runner.max_iters,
            initial=runner.iter,
            unit="step",
            mininterval=1,
            disable=runner.rank != 0,
        )

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        self.bar.set_postfix(loss=f"{outputs['loss'].item():.2f}", refresh=False)
        self.bar.update()

    def after_train(self, runner: Runner) -> None:
        self.bar.close()
