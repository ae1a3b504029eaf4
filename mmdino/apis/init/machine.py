"""What `init` says of training on this machine."""

from pathlib import Path

import torch
from mmengine.config import Config

from mmdino.apis.init.duration import estimate
from mmdino.apis.init.plan import Plan
from mmdino.apis.init.presets import PRESETS, is_as_small_as_for_cpu
from mmdino.apis.init.survey import Survey
from mmdino.errors import counted
from mmdino.utils.runtime import default_device

HOUR = 3600
FOR_A_CPU = (
    "That preset is meant for a GPU. To train here, run this again with --force and\n"
    "    --preset small --weights detr-r50   for everyday photos, where COCO weights matter most\n"
    "    --preset small                      for other images; it is the quickest"
)
WITH_WEIGHTS = "That preset is meant for a GPU. To train here, add --force --preset small{}."


def spoken(seconds: float) -> str:
    for unit, length in (("day", 24 * HOUR), ("hour", HOUR)):
        if seconds >= 2 * length:
            return counted(round(seconds / length), unit)
    minutes = max(1, round(seconds / 60))
    return counted(minutes if minutes < 20 else 5 * round(minutes / 5), "minute")


def describe_machine(config: Path, preset: str, plan: Plan, data: Survey, timed: bool) -> str:
    device = default_device()
    if device.type == "cuda":
        text = f"This machine: {torch.cuda.get_device_name(device)}."
    else:
        text = f"This machine: no GPU, {counted(torch.get_num_threads(), 'CPU thread')}."
    if timed:
        try:
            seconds, is_least = estimate(Config.fromfile(config), data, plan.sizes, device)
            duration = f"{'at least' if is_least else 'about'} {spoken(seconds)}"
            text += f" Training will take {duration}, judging by a few timed steps."
        except torch.cuda.OutOfMemoryError:
            text += " A trial step did not fit in its free memory: lower the batch or image size."
    if device.type != "cpu" or PRESETS[preset].for_cpu or is_as_small_as_for_cpu(plan.base):
        return text
    if plan.start is None:
        return f"{text}\n{FOR_A_CPU}"
    is_presets = plan.start.name == PRESETS[preset].weights
    return f"{text}\n{WITH_WEIGHTS.format(f' --weights {plan.start.name}' * is_presets)}"
