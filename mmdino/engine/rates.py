"""The learning rates of the real-time models: over the run, and over the parameters."""

import math
from collections.abc import Sequence
from typing import Any, Literal

from mmengine.optim import DefaultOptimWrapperConstructor
from torch import nn

from mmdino.compat.schedulers import RateSchedule
from mmdino.compat.torch_ops import BatchNorm
from mmdino.config.options import Amount, Share, Whole, checked, unknown, unscoped, wrong
from mmdino.errors import InputError
from mmdino.registry import OPTIM_WRAPPER_CONSTRUCTORS, PARAM_SCHEDULERS

NORMS = BatchNorm, nn.GroupNorm, nn.LayerNorm
RATE_OPTIONS = "lr_mult", "norm_lr_mult"
DECAY_OPTIONS = "norm_decay_mult", "bias_decay_mult", "flat_decay_mult", "dwconv_decay_mult"


@PARAM_SCHEDULERS.register_module()
class FlatCosineLR(RateSchedule):
    """A warm-up, the full rate, half a cosine down, and a constant. Use no other schedule with it.

    Args:
        optimizer: The runner supplies it.
        end: The run's steps, which the runner supplies too.
        by_epoch: Must be given as False, or the runner would count `end` in epochs.
        warmup_steps: The length of the warm-up.
        warmup_share: The most of the run that the warm-up may take.
        warmup_power: 1 rises in a line, and 2 in a parabola.
        decay: Where the cosine starts and ends, in shares of the run.
        final_ratio: The last rate over the full one. With 1, the rate stays flat.
    """

    config_path = "param_scheduler"

    @checked()
    def __init__(
        self,
        optimizer: Any,
        end: Whole,
        by_epoch: Literal[False],
        warmup_steps: Whole = 0,
        warmup_share: Share = 1,
        warmup_power: Amount = 1,
        decay: Sequence[Share] = (0, 1),
        final_ratio: Share = 1,
    ) -> None:
        if not end:
            raise InputError(
                "The run has no steps. With drop_last, a training set that is smaller than one "
                "batch gives none: lower train_dataloader.batch_size."
            )
        if len(decay) != 2 or decay[0] >= decay[1]:
            raise wrong(self.config_path, "decay", decay, "(start, end), rising")
        self.warmup, self.warmup_power = max(1, min(warmup_steps, warmup_share * end)), warmup_power
        self.decay, self.final_ratio = [share * end for share in decay], final_ratio
        super().__init__(optimizer, end)

    def factor(self, step: int) -> float:
        start, end = self.decay
        angle = math.pi * min(1, max(0, (step - start) / (end - start)))
        cosine = self.final_ratio + (1 - self.final_ratio) * (1 + math.cos(angle)) / 2
        return min(1, (step + 1) / self.warmup) ** self.warmup_power * cosine


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class BackboneApart(DefaultOptimWrapperConstructor):
    """mmengine's parameter groups, with options of the backbone's own in `paramwise_cfg.backbone`.

    Those are `lr_mult`, `norm_lr_mult` and mmengine's `*_decay_mult`. Its `custom_keys` cannot do
    this, as a parameter that has one of them loses the rules for norms and biases.
    """

    def add_params(self, params: list[Any], module: nn.Module, prefix: str = "", **kw: Any) -> None:
        if prefix != "backbone":
            super().add_params(params, module, prefix, **kw)
            return
        options, known = unscoped(self.paramwise_cfg.get("backbone")), RATE_OPTIONS + DECAY_OPTIONS
        for key in options.keys() - known:
            raise unknown("optim_wrapper.paramwise_cfg.backbone", key, known)
        options["custom_keys"] = self.paramwise_cfg.get("custom_keys", {})
        groups: list[Any] = []
        rules = DefaultOptimWrapperConstructor({"optimizer": self.optimizer_cfg}, options)
        rules.add_params(groups, module, prefix)

        norms = {p for m in module.modules() if isinstance(m, NORMS) for p in m.parameters()}
        usual = options.get("lr_mult", 1)
        for group in groups:
            factor = options.get("norm_lr_mult", usual) if group["params"][0] in norms else usual
            params.append({"lr": self.base_lr * factor} | group)
