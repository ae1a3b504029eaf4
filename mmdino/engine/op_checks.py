"""Stop a run before its first step if it would call an op that this install lacks."""

from collections.abc import Sequence

from mmengine.runner import Runner
from torch import nn

from mmdino.compat import mmcv_ext
from mmdino.compat.mmcv_ext.needs import missing_ops
from mmdino.engine.parts import detector_of
from mmdino.engine.trial import try_ops, will_validate
from mmdino.errors import InputError


def ops_of_parts(runner: Runner, stages: Sequence[str]) -> list[str]:
    """The faults that the model's parts show. An op that only a function calls needs a trial."""
    model, trains = detector_of(runner), "train" in stages
    if not isinstance(model, nn.Module):  # FlexibleRunner builds it later
        return []
    predicts = not trains or ("val" in stages and will_validate(runner))
    return missing_ops(model, trains, predicts)


def check_ops(runner: Runner, stages: Sequence[str]) -> None:
    """For a run with no `ChecksHook`, such as a stock config's. It refuses nothing else."""
    if not mmcv_ext.is_in_use():
        return
    problems = ops_of_parts(runner, stages)
    if not problems and {"train", "val"} <= set(stages):
        problems = try_ops(runner)
    if problems:
        raise InputError.of_all("The run cannot start:", problems)
