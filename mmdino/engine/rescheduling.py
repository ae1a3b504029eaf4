"""Put a checkpoint's optimiser under the settings and the schedule of the config that resumes it.

mmengine restores both from the checkpoint, whatever the config says.
"""

import warnings
from itertools import count
from typing import Any

import torch
from mmengine.optim import OptimWrapperDict
from mmengine.runner import Runner


def _by_name(runner: Runner, value: Any) -> dict[str, Any]:
    """A run with several optimisers keeps a dict of each thing, and any other the thing itself."""
    return (
        dict(value.items()) if isinstance(runner.optim_wrapper, OptimWrapperDict) else {"": value}
    )


def _schedulers(runner: Runner) -> list[Any]:
    named = _by_name(runner, runner.param_schedulers) if runner.param_schedulers else {}
    return [scheduler for schedulers in named.values() for scheduler in schedulers]


def follows_validation(runner: Runner) -> bool:
    """Such a schedule cannot be played again, since the old scores are gone."""
    return any(getattr(scheduler, "need_val_args", False) for scheduler in _schedulers(runner))


def ignores_validation(runner: Runner) -> bool:
    """Such a schedule passes over the score at its `end`, which a longer run would have used."""
    following = (s for s in _schedulers(runner) if getattr(s, "need_val_args", False))
    return any(scheduler.end <= runner.epoch for scheduler in following)


def has_run_out(runner: Runner, meta: dict[str, Any]) -> bool:
    ends = [s.end <= meta["epoch" if s.by_epoch else "iter"] for s in _schedulers(runner)]
    return bool(ends) and all(ends)


def optimizer_fits(runner: Runner, checkpoint: dict[str, Any]) -> bool:
    """Whether the stored moments are those of the parameters that this run trains."""
    states = _by_name(runner, checkpoint["optimizer"])
    for name, wrapper in _by_name(runner, runner.optim_wrapper).items():
        own = [p for group in wrapper.optimizer.param_groups for p in group["params"]]
        groups = states.get(name, {}).get("param_groups", ())
        stored = [states[name]["state"].get(i, {}) for group in groups for i in group["params"]]
        if len(own) != len(stored):
            return False
        for parameter, state in zip(own, stored, strict=True):
            moment = state.get("exp_avg", state.get("momentum_buffer"))
            if torch.is_tensor(moment) and moment.shape != parameter.shape:
                return False
    return True


def _replay(schedulers: list[Any], epochs: int, iters: int, epoch_length: int) -> None:
    """In the order of a real run, since each scheduler multiplies what the others left."""
    by_epoch = [scheduler for scheduler in schedulers if scheduler.by_epoch]
    by_iter = [scheduler for scheduler in schedulers if not scheduler.by_epoch]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Detected call of `scheduler.step")
        for step in range(1, iters + 1):
            ends_epoch = step % epoch_length == 0 and step <= epochs * epoch_length
            for scheduler in by_iter + by_epoch * ends_epoch:
                scheduler.step()


def reschedule(runner: Runner, checkpoint: dict[str, Any]) -> None:
    """Edits `checkpoint`, so that the rates are those of a run that always had this config."""
    meta, schedulers = checkpoint["meta"], _schedulers(runner)
    stored = checkpoint.pop("param_schedulers", None)
    _replay(schedulers, meta["epoch"], meta["iter"], len(runner.train_dataloader))
    adapts = follows_validation(runner) and stored is not None
    if adapts:
        states = (state for each in _by_name(runner, stored).values() for state in each)
        for scheduler, state in zip(schedulers, states, strict=True):
            if getattr(scheduler, "need_val_args", False):
                scheduler.load_state_dict(state | {"end": scheduler.end})
    if "optimizer" not in checkpoint:
        return
    optimizers = _by_name(runner, checkpoint["optimizer"])
    for name, wrapper in _by_name(runner, runner.optim_wrapper).items():
        state = optimizers[name]
        if adapts:  # keep the cuts made so far
            first = state["param_groups"][0]
            for group in wrapper.param_groups:
                group["lr"] = group["initial_lr"] * first["lr"] / (first["initial_lr"] or 1)
        numbers = count()
        state["param_groups"] = [
            group | {"params": [next(numbers) for _ in group["params"]]}
            for group in wrapper.optimizer.param_groups
        ]
        state.pop("base_param_settings", None)
