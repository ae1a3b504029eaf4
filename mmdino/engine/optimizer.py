"""AdamW in a few fused calls."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from mmdino.registry import OPTIMIZERS
from mmdino.utils.runtime import torch_is_at_least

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
                    alike[parameter.device, _can_fuse(parameter), settings].append(parameter)
        for (_, fused, settings), parameters in alike.items():
            self._step_together(parameters, fused, dict(zip(SETTINGS, settings, strict=True)))
        return loss

    def _step_together(self, parameters: list[Any], fused: bool, settings: dict[str, Any]) -> None:
        grads = [parameter.grad for parameter in parameters]
        if any(grad.is_sparse for grad in grads):
            raise RuntimeError("AdamW does not support sparse gradients.")
        scale, overflowed = getattr(self, "grad_scale", None), getattr(self, "found_inf", None)
        if fused:
            grads = list(map(_laid_out_like, parameters, grads))
            settings |= {"fused": True, "grad_scale": scale, "found_inf": overflowed}
        elif overflowed is not None and overflowed.item():
            return
        else:
            grads = grads if scale is None else [grad / scale.to(grad.device) for grad in grads]
            settings |= {"foreach": False}

        moments = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * settings["amsgrad"]
        states = [self.state[parameter] for parameter in parameters]
        for parameter, state in zip(parameters, states, strict=True):
            if not state:
                state["step"] = torch.zeros(())
                state.update({name: torch.zeros_like(parameter) for name in moments})
            if fused and state["step"].device != parameter.device:
                state["step"] = state["step"].to(parameter.device)
            if fused and state["exp_avg"].stride() != parameter.stride():
                state.update({name: _laid_out_like(parameter, state[name]) for name in moments})
        beta1, beta2 = settings.pop("betas")
        adamw(
            parameters,
            grads,
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [state["max_exp_avg_sq"] for state in states if settings["amsgrad"]],
            [state["step"] for state in states],
            beta1=beta1,
            beta2=beta2,
            **settings,
        )


def _can_fuse(parameter: Tensor) -> bool:
    """A fused kernel takes real numbers that lie in memory with no gaps."""
    return (
        parameter.device.type in FUSED_DEVICES
        and parameter.is_floating_point()
        and (
            parameter.is_contiguous() or parameter.is_contiguous(memory_format=torch.channels_last)
        )
    )


def _laid_out_like(parameter: Tensor, other: Tensor) -> Tensor:
    """A fused kernel pairs numbers by their place in memory.

    The CPU's does not check the strides. CUDA's refuses any difference before torch 2.5, even along
    an axis of length 1.
    """
    strides = parameter.stride()
    if other.stride() == strides:
        return other
    axes = zip(parameter.shape, strides, other.stride(), strict=True)
    if all(length == 1 or wanted == found for length, wanted, found in axes):
        return other.as_strided(parameter.shape, strides)
    return other.new_empty_strided(parameter.shape, strides).copy_(other)
