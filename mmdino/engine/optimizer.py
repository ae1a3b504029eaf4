"""AdamW in a few fused calls."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.adamw import adamw

from mmdino.registry import OPTIMIZERS
from mmdino.runtime import torch_is_at_least

FUSED_DEVICES = ("cuda", "cpu") if torch_is_at_least("2.4") else ("cuda",)
SETTINGS = ("lr", "betas", "eps", "weight_decay", "amsgrad", "maximize")


@OPTIMIZERS.register_module()
class AdamW(torch.optim.AdamW):
    """torch's AdamW, whose states load both ways.

    `paramwise_cfg` gives each parameter a group of its own, and torch steps group by group. This
    steps together all groups whose settings are equal.
    """

    _step_supports_amp_scaling = True  # a loss scaler then leaves it to the kernel to skip a step

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        alike = defaultdict(list)
        for group in self.param_groups:
            settings = tuple(tuple(group[k]) if k == "betas" else group[k] for k in SETTINGS)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    alike[parameter.device, settings].append(parameter)
        for (device, settings), parameters in alike.items():
            self._step_together(parameters, device, dict(zip(SETTINGS, settings, strict=True)))
        return loss

    def _step_together(
        self, parameters: list[Any], device: torch.device, settings: dict[str, Any]
    ) -> None:
        fused = device.type in FUSED_DEVICES
        moments = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * settings["amsgrad"]
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros(())
                state.update({name: torch.zeros_like(parameter) for name in moments})
            if fused and state["step"].device != device:
                state["step"] = state["step"].to(device)
            # A fused kernel pairs numbers by their place in memory, and on the CPU does not check.
            if state["exp_avg"].stride() != parameter.stride():
                state.update({k: torch.empty_like(parameter).copy_(state[k]) for k in moments})
        beta1, beta2 = settings.pop("betas")
        adamw(
            parameters,
            [parameter.grad for parameter in parameters],
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [state["max_exp_avg_sq"] for state in states if settings["amsgrad"]],
            [state["step"] for state in states],
            fused=fused,
            grad_scale=getattr(self, "grad_scale", None),
            found_inf=getattr(self, "found_inf", None),
            beta1=beta1,
            beta2=beta2,
            **settings,
        )
