"""Give a run its work folder: the lock, the record, and room made by setting an old run aside."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.checkpoints.contents import BY_LABEL
from mmdino.compat.runner import (
    around_training,
    built_loops,
    set_start,
    start_of,
    visualizer_folders,
)
from mmdino.config.text import as_text, literal
from mmdino.data.labels import classes_by_label, classes_of, numbers_by_file
from mmdino.engine.checkpointing import adopt_best, best_of, checkpoint_folder, checkpoint_hook
from mmdino.engine.parts import leaves
from mmdino.engine.position import VALIDATED, is_validation_due, planned, progress
from mmdino.engine.ranks import on_first_rank
from mmdino.engine.rescheduling import follows_validation
from mmdino.engine.runs.folder import CONFIG, EARLIER, POINTER, STOPPED, WorkFolder, checkpoints_in
from mmdino.engine.runs.lock import FolderLock
from mmdino.engine.runs.record import RunRecord
from mmdino.engine.runs.setting_aside import set_aside
from mmdino.errors import InputError, some
from mmdino.registry import HOOKS
from mmdino.utils.files import replacing, write_atomically


@HOOKS.register_module()
class RunFolderHook(Hook):
    """Locks the work folder during training, sets an earlier run aside, and keeps `run.json`."""

    priority = "LOWEST"  # after every check that can refuse the run, and after each save

    def __init__(self) -> None:
        self.lock: FolderLock | None = None
        self.is_claimed = False
        self.record: RunRecord | None = None  # only on the first rank, and only while it trains
        self.by_label: tuple[str, ...] | None = None  # the classes, if a file's order numbers them

    def claim(self, runner: Runner) -> None:
        """Lock the folder. The tools do so early, before any data is read."""

        def lock() -> None:
            self.lock = FolderLock(Path(runner.work_dir), runner.cfg.filename or "a script")
            folder = WorkFolder(runner.work_dir)
            if folder.record and folder.record.moving_to:
                self._set_aside(runner, folder)
            config = folder.path / CONFIG
            if not folder.record and config.exists() and config not in folder.dumped_configs():
                raise InputError(f"A run keeps its config in {config}. Rename that file of yours.")
            _refuse_shared_out_dir(runner, WorkFolder(runner.work_dir))

        if not self.is_claimed:
            on_first_rank(lock)
            self.is_claimed = True

    def release(self) -> None:
        if self.lock is not None:
            self.lock.release()
        self.lock, self.is_claimed, self.record = None, False, None

    @contextmanager
    def _holding(self, runner: Runner) -> Iterator[None]:
        try:
            self.claim(runner)
            yield
        finally:
            self.release()

    def before_run(self, runner: Runner) -> None:
        if "train" not in built_loops(runner):
            return
        around_training(runner, lambda: self._holding(runner))
        if start_of(runner) == (None, True):  # mmengine would follow an absolute path
            last = WorkFolder(runner.work_dir).last()
            set_start(runner, str(last) if last else None, resume=last is not None)

    def before_train(self, runner: Runner) -> None:
        dist.barrier()  # every rank has read the checkpoint that may be about to move
        self._note_labels(runner)
        validated_at, has_ended = on_first_rank(lambda: self._take_over(runner))
        if hook := checkpoint_hook(runner):
            adopt_best(hook, runner)
        if follows_validation(runner):  # the schedule must have seen the score too
            validated_at = runner.message_hub.get_info(VALIDATED, validated_at)
        if has_ended and progress(runner) < planned(runner):
            runner.logger.info("A hook had ended this run early. To train on, lengthen the run.")
            runner.train_loop.stop_training = True
        elif validated_at != progress(runner) and is_validation_due(runner) and not has_ended:
            runner.logger.info("The validation that was due at this checkpoint comes first.")
            runner.val_loop.run()

    def _note_labels(self, runner: Runner) -> None:
        """The model must be able to name its labels when the training file is gone."""
        dataset = next(leaves(runner.train_dataloader.dataset))
        self.by_label = classes_by_label(dataset) if numbers_by_file(type(dataset)) else None
        if self.by_label and self.by_label != classes_of(dataset):
            runner.logger.warning(
                f"{type(dataset).__name__} numbers the classes in the order of {dataset.ann_file}, "
                f"and not as listed: {some(self.by_label, 20)}. List them so, or mmdet's tools "
                "and mmdino.CocoMetric will take one class for another."
            )

    def _take_over(self, runner: Runner) -> tuple[int, bool]:
        """Returns the progress at the last validation, and whether the run has nothing left."""
        folder, hook = WorkFolder(runner.work_dir), checkpoint_hook(runner)
        source, resumes = start_of(runner)
        start = Path(source).expanduser() if source and "://" not in source else None
        last = folder.last()
        goes_on = bool(resumes and start and last and last.samefile(start))
        record = folder.current_record() if goes_on else self._make_room(runner, folder, start)
        has_ended = record.finished and record.planned == planned(runner)
        if hook and record.last:
            hook.last_ckpt = str(folder.path / record.last)
        if not (hook and hook.save_best):
            record.best = None
        if record.validated_at is None:
            record.validated_at = progress(runner)
        dataset = runner.train_dataloader.dataset
        record.classes = list(self.by_label or classes_of(dataset) or ())
        record.category_ids = list(getattr(dataset, "metainfo", {}).get("category_ids") or ())
        record.finished, record.planned = has_ended, planned(runner)
        # A config that will train nothing must not become the one that `detect` reads.
        if runner.cfg and not (goes_on and (has_ended or progress(runner) >= planned(runner))):
            _write_configs(runner, folder)
            record.config = CONFIG
        self.folder, self.record = folder, record
        record.write(folder.path)
        return record.validated_at, has_ended

    def _make_room(self, runner: Runner, folder: WorkFolder, start: Path | None) -> RunRecord:
        """Set the old run aside, and give the new one copies of what it needs from another."""
        record, resumes = RunRecord(), start_of(runner)[1]
        target = self._set_aside(runner, folder)
        if start is None:
            return record
        kept = start
        if target and not start.exists():
            kept = start.parent / EARLIER / target.name / start.name
            _copy(kept, start)
            runner.logger.info(f"The checkpoint that this run starts from is kept as {kept}")
            record.last = folder.name_of(start) if resumes else None
        stored = runner.message_hub.runtime_info if resumes else {}
        for name in (
            PureWindowsPath(v).name for k, v in stored.items() if k.startswith("best_ckpt")
        ):
            if kept.with_name(name).is_file():
                _copy(kept.with_name(name), checkpoint_folder(runner) / name)
        record.checkpoints = [record.last] if record.last else []
        return record

    def _set_aside(self, runner: Runner, folder: WorkFolder) -> Path | None:
        if target := set_aside(folder, Path(runner.log_dir), checkpoint_folder(runner)):
            runner.logger.info(f"The work folder held an earlier run, which is now in {target}")
            for in_use in visualizer_folders(runner):
                Path(in_use).mkdir(parents=True, exist_ok=True)
        return target

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.lock is not None:
            self.lock.confirm()
        if self.by_label:
            checkpoint["meta"][BY_LABEL] = self.by_label

    def update(self, runner: Runner, **facts: Any) -> None:
        """Bring the record up to date with the checkpoint hook's files, and with these facts."""
        if self.record is None:
            return
        hook, folder, before = checkpoint_hook(runner), self.folder, self.record
        if hook and "://" not in str(hook.out_dir):
            for key, path in (("best", best_of(hook)), ("last", hook.last_ckpt)):
                facts[key] = folder.name_of(path) if path else getattr(before, key)
        record = replace(before, **facts)
        if record == before:
            return
        outdated = None
        if record.last != before.last:
            last = (folder.path / str(record.last)).resolve()
            write_atomically(os.fsencode(last), folder.path / POINTER)
            older = (folder.path / (before.last or "")).resolve()
            if older.match(STOPPED.format("*")) and older.parent == last.parent:
                outdated = before.last
        names = {name for name in (*record.checkpoints, record.best, record.last) if name}
        record.checkpoints = sorted(n for n in names - {outdated} if (folder.path / n).exists())
        record.write(folder.path)
        self.record = record
        if outdated:
            (folder.path / outdated).unlink(missing_ok=True)

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if (hook := checkpoint_hook(runner)) and not hook.by_epoch:
            self.update(runner)

    def after_train_epoch(self, runner: Runner) -> None:
        self.update(runner)

    def after_val(self, runner: Runner) -> None:
        self.update(runner, validated_at=progress(runner))

    def after_train(self, runner: Runner) -> None:
        self.update(runner, finished=True)
        if self.record is not None and (name := self.record.best or self.record.last):
            runner.logger.info(f"The run has finished. Its model is {self.folder.path / name}")


def _copy(source: Path, target: Path) -> None:
    with source.open("rb") as original, replacing(target) as copy:
        shutil.copyfileobj(original, copy)


def _refuse_shared_out_dir(runner: Runner, folder: WorkFolder) -> None:
    own, out_dir = {path.resolve() for path in folder.checkpoints()}, checkpoint_folder(runner)
    if others := [path.name for path in checkpoints_in(out_dir) if path.resolve() not in own]:
        raise InputError(
            f"{out_dir} has {some(sorted(others))}, of a run in another work folder. Give this run "
            "another default_hooks.checkpoint.out_dir, or a work folder of another name."
        )


def _write_configs(runner: Runner, folder: WorkFolder) -> None:
    """The run's own copy, and the one that mmdet's users look for under the config's name."""
    text = literal(as_text(runner.cfg)).encode()
    write_atomically(text, folder.path / CONFIG)
    source = Path(runner.cfg.filename or CONFIG)
    copy = folder.path / source.with_suffix(".py").name
    is_source = copy.exists() and source.exists() and copy.samefile(source)
    if not copy.exists() or (copy in folder.dumped_configs() and not is_source):
        write_atomically(text, copy)
