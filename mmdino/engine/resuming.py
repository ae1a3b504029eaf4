"""Go on exactly where a checkpoint stopped, under the config that is given now."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.compat.runner import built_loops, start_of
from mmdino.data.labels import classes_of
from mmdino.engine import rescheduling
from mmdino.engine.checkpointing import forget_best
from mmdino.engine.classes import stored_classes
from mmdino.engine.position import (
    POSITION,
    VALIDATED,
    fingerprint,
    is_by_epoch,
    progress,
    skip_steps,
)
from mmdino.engine.runs import settings
from mmdino.engine.runs.folder import WorkFolder
from mmdino.engine.runs.settings import Change
from mmdino.engine.weights import WeightsHook
from mmdino.errors import InputError, counted, some
from mmdino.registry import HOOKS

SCHEDULE = "optim_wrapper", "param_scheduler", "auto_scale_lr", "train_cfg"
TRAINING = *SCHEDULE, "model", "data_preprocessor", "train_dataloader", "custom_hooks", "randomness"
VALIDATION = "val_dataloader", "val_evaluator", "val_cfg", "test_dataloader"
# The stored state of the optimiser or of the loop would be another's.
FIXED = (
    "optim_wrapper.optimizer.type",
    "optim_wrapper.optimizer.amsgrad",
    "train_cfg.type",
    "train_cfg.by_epoch",
)
# After a change of these, scores cannot be set against the best so far.
SCORING = (
    "val_dataloader.dataset",
    "val_evaluator",
    "model.test_cfg",
    "default_hooks.checkpoint.save_best",
    "default_hooks.checkpoint.rule",
)
# These change neither the weights nor the scores.
INCIDENTAL = (
    *("num_workers", "persistent_workers", "pin_memory", "prefetch_factor"),
    *("val_interval", "val_begin", "classwise", "metric_items", "collect_device"),
)
NEW_RUN = "To start a new run from its weights, give it as load_from and leave out --resume."


@HOOKS.register_module()
class ResumeHook(Hook):
    """On a resume, applies and logs each change of the config or the data, or refuses it by name.

    It stores the position in the epoch with every checkpoint, and goes on from there.
    """

    priority = "HIGH"  # after the weights and the classes are checked

    def __init__(self) -> None:
        self.data: dict[str, dict[str, Any]] = {}
        self.steps_done, self.epoch_start = 0, (-1, 0)
        self.random_state: dict[str, Any] | None = None
        self.undo_skip: Callable[[], None] | None = None

    def _position(self, runner: Runner) -> dict[str, Any]:
        if not self.data:
            loops = built_loops(runner)
            stages = [stage for stage in ("train", "val") if stage in loops]
            self.data = {stage: fingerprint(loops[stage].dataloader.dataset) for stage in stages}
        sizes = {"epoch_length": len(runner.train_dataloader), "processes": runner.world_size}
        return self.data | sizes

    def before_train(self, runner: Runner) -> None:
        self._position(runner)  # now, and not in the seconds that a scheduler leaves for a save
        if runner.message_hub.get_info(VALIDATED) is None:
            runner.message_hub.update_info(VALIDATED, progress(runner))

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if "train" in built_loops(runner) and not rescheduling.ignores_validation(runner):
            runner.message_hub.update_info(VALIDATED, progress(runner))

    def before_train_epoch(self, runner: Runner) -> None:
        self.epoch_start = runner.epoch, runner.iter - self.steps_done
        if self.steps_done:
            self.undo_skip = skip_steps(runner.train_loop, self.steps_done, self.random_state)
            self.steps_done = 0

    def after_train_epoch(self, runner: Runner) -> None:
        if self.undo_skip is not None:
            self.undo_skip()
            self.undo_skip = None

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        meta, (epoch, first_iter) = checkpoint["meta"], self.epoch_start
        step = meta["iter"] - first_iter if is_by_epoch(runner) and meta["epoch"] == epoch else 0
        meta[POSITION] = meta.get(POSITION, {}) | self._position(runner) | {"step": step}

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        source, resumes = start_of(runner)
        if not resumes or "train" not in built_loops(runner):
            return
        source, meta = source or "the last checkpoint", checkpoint["meta"]
        old, new = settings.stored_in(checkpoint), settings.parse(runner.cfg.pretty_text)
        _require_state(source, checkpoint, old)
        changed = []
        if old and new:
            changed = settings.changes(old, new, *TRAINING, *VALIDATION, "default_hooks")
            # Our tools add whole hooks that a config lacks. Only that of precision alters a result.
            changed = [
                change
                for change in changed
                if change.key.count(".") > 1
                or change.key == "default_hooks.precision"
                or not change.is_under("default_hooks")
            ]
        if problems := _impossible(runner, checkpoint, changed):
            raise InputError.of_all(
                f"Cannot resume from {source}, whose run cannot take these changes. {NEW_RUN}",
                problems,
            )

        was, now = meta.get(POSITION) or _position_from_logs(checkpoint), self._position(runner)
        training, validation = (_data_changes(stage, was, now) for stage in ("train", "val"))
        effective = [change for change in changed if not change.key.endswith(INCIDENTAL)]
        of_training = [change for change in effective if change.is_under(*TRAINING)]
        training += map(str, of_training)
        if _has_finished(runner, meta):
            _say_finished(runner, source, meta, training)
            return
        others = [str(change) for change in changed if change not in of_training]
        if said := training + validation + others:
            runner.logger.info("\n    ".join(["These changes take effect from here on:", *said]))
        if validation or any(change.is_under(*SCORING) for change in effective):
            forget_best(checkpoint["message_hub"]["runtime_info"])
            runner.logger.info(
                "Earlier scores do not compare, so the next validation sets the best."
            )

        resized = any(was.get(key, now[key]) != now[key] for key in ("epoch_length", "processes"))
        if is_by_epoch(runner):
            images = was.get("train", now["train"])["images"], now["train"]["images"]
            order = ("train_dataloader.sampler", "train_dataloader.batch_sampler")
            reordered = len(set(images)) > 1 or any(change.is_under(*order) for change in changed)
            resized |= self._find_step(runner, meta, was, is_lost=resized or reordered)
        is_whole = old and "optimizer" in checkpoint and "param_schedulers" in checkpoint
        if resized or not is_whole or any(change.is_under(*SCHEDULE) for change in changed):
            rescheduling.reschedule(runner, checkpoint)
        is_longer = any(change.key.endswith(("max_epochs", "max_iters")) for change in changed)
        if is_longer and rescheduling.has_run_out(runner, meta):
            runner.logger.warning(
                "Every part of param_scheduler has reached its `end`, so the added steps all have "
                "the last rate. Raise `end` too, or leave it out."
            )

    def _find_step(
        self, runner: Runner, meta: dict[str, Any], was: dict[str, Any], is_lost: bool
    ) -> bool:
        """Returns whether the count of steps in `meta` had to change, to fit the epochs of now."""
        stored, length = meta["iter"], len(runner.train_dataloader)
        step = was.get("step", stored - meta["epoch"] * was.get("epoch_length", length))
        if 0 < step <= length and not is_lost:
            self.steps_done = step
            if states := was.get("random_states"):
                self.random_state = states[runner.rank]
            runner.logger.info(f"Epoch {meta['epoch'] + 1} goes on after step {step} of {length}.")
        elif step > 0:
            runner.logger.info(f"Epoch {meta['epoch'] + 1} has other batches, so it starts again.")
        meta["iter"] = meta["epoch"] * length + self.steps_done
        return bool(meta["iter"] != stored)


def _require_state(source: str, checkpoint: dict[str, Any], old: dict[str, Any] | None) -> None:
    """A run that was told to save no optimiser can only resume without one."""
    options = ((old or {}).get("default_hooks") or {}).get("checkpoint") or {}
    by_choice = options.get("save_optimizer") is False and not Path(source).match("best_*")
    if "optimizer" in checkpoint or by_choice:
        return
    last = None if "://" in source else WorkFolder(Path(source).parent).last()
    instead = f"Its run resumes from {last}. " if last and not last.samefile(source) else ""
    raise InputError(
        f"Cannot resume from {source}, which holds no optimiser or schedule. {instead}{NEW_RUN}"
    )


def _impossible(runner: Runner, checkpoint: dict[str, Any], changed: list[Change]) -> list[str]:
    fixed = FIXED + ("param_scheduler",) * rescheduling.follows_validation(runner)
    other_seed = (None, settings.UNSET, checkpoint["meta"].get("seed"))
    problems = [
        f"{change}."
        for change in changed
        if change.alters_network
        or change.is_under(*fixed)
        or (change.key == "randomness.seed" and change.new not in other_seed)
    ]
    stored = stored_classes(runner, checkpoint)
    classes = classes_of(runner.train_dataloader.dataset)
    is_checked = any(isinstance(hook, WeightsHook) for hook in runner.hooks)
    if stored and classes and stored != classes and not is_checked:
        problems.append(f"Its classes are {some(stored)}, and the data's are {some(classes)}.")
    if "optimizer" in checkpoint and not rescheduling.optimizer_fits(runner, checkpoint):
        causes = "".join(f"; {c}" for c in changed if c.is_under("model", "optim_wrapper"))
        problems.append(f"Its optimiser trained other parameters{causes}.")
    return problems


def _position_from_logs(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """All that a checkpoint of stock mmdet tells."""
    info = checkpoint["message_hub"]["runtime_info"]
    if "max_iters" in info and info.get("max_epochs") and checkpoint["meta"]["epoch"]:
        return {"epoch_length": info["max_iters"] // info["max_epochs"]}
    return {}


def _data_changes(stage: str, was: dict[str, Any], now: dict[str, Any]) -> list[str]:
    name = {"train": "training", "val": "validation"}[stage]
    old, new = was.get(stage), now.get(stage)
    if old and new and old["images"] != new["images"]:
        return [
            f"The {name} data changed, from {old['count']:,} to {counted(new['count'], 'image')}"
        ]
    if old and new and old != new:
        return [f"The {name} data changed, in its labels"]
    if stage == "train" and was.get("epoch_length", now["epoch_length"]) != now["epoch_length"]:
        steps = f"{was['epoch_length']:,} to {counted(now['epoch_length'], 'step')}"
        return [f"The {'batches' if old else 'training data'} changed, from {steps} an epoch"]
    return []


def _has_finished(runner: Runner, meta: dict[str, Any]) -> bool:
    if is_by_epoch(runner):
        return bool(meta["epoch"] >= runner.max_epochs)
    return bool(meta["iter"] >= runner.max_iters)


def _say_finished(runner: Runner, source: str, meta: dict[str, Any], changes: list[str]) -> None:
    unit, option = ("epoch", "max_epochs") if is_by_epoch(runner) else ("iter", "max_iters")
    done = counted(meta[unit], unit.replace("iter", "step"))
    finished = f"The run of {source} had finished, after {done}"
    longer = f"To train on, set train_cfg.{option} above {meta[unit]}."
    if changes:
        raise InputError.of_all(
            f"{finished}, so these changes would do nothing. {longer} {NEW_RUN}",
            [f"{change}." for change in changes],
        )
    runner.logger.info(f"{finished}. {longer}")
