"""Run the network in bfloat16, where the machine gains by it."""

from collections.abc import Sequence
from typing import Literal

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.config.options import checked
from mmdino.errors import InputError
from mmdino.models.detectors.base import SetDetector
from mmdino.registry import HOOKS
from mmdino.utils.precision import Precision, usable_precision

OURS_ONLY = "bfloat16 is for mmdino's models, which keep their boxes in float32 under it"


@HOOKS.register_module()
class PrecisionHook(Hook):
    """Weights, the optimiser and checkpoints stay in float32, so a run may resume in either.

    Args:
        precision: Of the network's products. Without the arithmetic for it, float32 is used.
        stages: "train" for a training with its validations, and "test" for a test.
        cpu_only: Whether a run on a GPU is left as it is.
    """

    @checked()
    def __init__(
        self,
        precision: Precision = "bfloat16",
        stages: Sequence[Literal["train", "test"]] = ("train",),
        cpu_only: bool = False,
    ) -> None:
        self.precision, self.stages, self.cpu_only = precision, stages, cpu_only

    def before_train(self, runner: Runner) -> None:
        self._apply(runner, "train")

    def before_test(self, runner: Runner) -> None:
        self._apply(runner, "test")

    def _apply(self, runner: Runner, stage: str) -> None:
        device = next(runner.model.parameters(), torch.zeros(0)).device
        is_wanted = stage in self.stages and (device.type == "cpu" or not self.cpu_only)
        precision, why = usable_precision(self.precision if is_wanted else "float32", device)
        detectors = [part for part in runner.model.modules() if isinstance(part, SetDetector)]
        if precision != "float32" and not (detectors or self.cpu_only):
            raise InputError(f"{OURS_ONLY}, and this is not one of them.")
        for detector in detectors:
            detector.precision = precision
        if why or (detectors and precision != "float32"):
            runner.logger.info(why or "The network runs in bfloat16. Boxes stay in float32.")
