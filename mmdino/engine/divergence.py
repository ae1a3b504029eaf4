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


@HOOKS.register_module()
class DivergenceHook(Hook):
    """Reads only values that the step has already brought to the host."""

    def __init__(self) -> None:
        self.overflows = 0

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        values = {"loss": float(outputs["loss"])}
        norms = runner.message_hub.log_scalars.get("train/grad_norm")
        if norms is not None:
            values["gradient's norm"] = norms.current()
        faults = [f"the {name} is {x}" for name, x in values.items() if not math.isfinite(x)]
        self.overflows = self.overflows + 1 if faults else 0
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        allowed = MOST_OVERFLOWS if scaler is not None and scaler.is_enabled() else 0
        if self.overflows > allowed:
            streak = f", as in the {allowed} steps before" if allowed else ""
            raise diverged(faults[0] + streak, data_batch["data_samples"])

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        for name, tensor in checkpoint["state_dict"].items():
            if torch.is_tensor(tensor) and not tensor.isfinite().all():
                raise diverged(f"{name} is not finite, so no checkpoint was written")
