"""Stop a run that has diverged, before it overwrites a good checkpoint."""

import math
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.errors import diverged
from mmdino.registry import HOOKS

# A loss scaler halves its scale at each overflow, so it has tried all scales well before this.
MOST_OVERFLOWS = 50


def _samples(batch: Any) -> list[Any]:
    """A teacher-student batch has them by branch."""
    samples = batch["data_samples"]
    branches = samples.values() if isinstance(samples, dict) else [samples]
    return [sample for branch in branches for sample in branch if sample is not None]


def has_stepped(runner: Runner) -> bool:
    """False after an iteration that only added to accumulated gradients."""
    wrapper = runner.optim_wrapper
    return not hasattr(wrapper, "should_update") or bool(wrapper.should_update())


@HOOKS.register_module()
class DivergenceHook(Hook):
    """Reads only values that the step has already brought to the host."""

    def __init__(self) -> None:
        self.overflows = 0  # steps of the optimiser, in a row
        self.fault: str | None = None  # since its last step

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        values, stepped = {"loss": float(outputs["loss"])}, has_stepped(runner)
        norms = runner.message_hub.log_scalars.get("train/grad_norm")
        if norms is not None and stepped:
            values["gradient's norm"] = norms.current()
        faults = [f"the {name} is {x}" for name, x in values.items() if not math.isfinite(x)]
        self.fault = self.fault or next(iter(faults), None)
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        allowed = MOST_OVERFLOWS if scaler is not None and scaler.is_enabled() else 0
        if self.fault and self.overflows >= allowed:
            streak = f", as in the {allowed} steps before" if allowed else ""
            raise diverged(self.fault + streak, _samples(data_batch))
        if stepped:
            self.overflows, self.fault = self.overflows + 1 if self.fault else 0, None

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for name, tensor in checkpoint["state_dict"].items():
            if torch.is_tensor(tensor) and not tensor.isfinite().all():
                raise diverged(f"{name} is not finite, so no checkpoint was written")
