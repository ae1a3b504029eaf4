"""Give a run its work folder: the lock, the record, and room made by setting an old run aside."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine import dist
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdino.compat.runner import around_training, set_start, start_of, visualizer_folders
from mmdino.config_text import literal
from mmdino.engine.checkpointing import adopt_best, best_of, checkpoint_hook
from mmdino.engine.classes import classes_of
from mmdino.engine.parts import built_loops
from mmdino.engine.position import is_validation_due, progress
from mmdino.engine.ranks import on_first_rank
from mmdino.errors import InputError
from mmdino.files import replacing, write_atomically
from mmdino.registry import HOOKS
from mmdino.runs.folder import CONFIG, POINTER, STOPPED, WorkFolder
from mmdino.runs.lock import FolderLock
from mmdino.runs.record import RunRecord
from mmdino.runs.setting_aside import set_aside


@HOOKS.register_module()
class RunFolderHook(Hook):
    """Locks the work folder during training, sets an earlier run aside, and keeps `run.json`."""

    priority = "LOWEST"  # after every check that can refuse the run, and after each save

    def __init__(self) -> None:
        self.lock: FolderLock | None = None
        self.is_claimed = False
        self.record: RunRecord | None = None  # only on the first rank, and only while it trains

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
        validated_at = on_first_rank(lambda: self._take_over(runner))
        if hook := checkpoint_hook(runner):
            adopt_best(hook, runner)
        if validated_at != progress(runner) and is_validation_due(runner):
            runner.logger.info("The validation that was due at this checkpoint comes first.")
            runner.val_loop.run()

    def _take_over(self, runner: Runner) -> int:
        """Returns the progress at the last validation."""
        folder, hook = WorkFolder(runner.work_dir), checkpoint_hook(runner)
        source, resumes = start_of(runner)
        start = Path(source).expanduser() if source and "://" not in source else None
        last = folder.last()
        if resumes and start and last and last.samefile(start):
            record = folder.current_record()
        else:
            record = RunRecord()
            if self._make_room(runner, folder, start) and resumes and start:
                record.last, record.checkpoints = start.name, [start.name]
        if hook and record.last:
            hook.last_ckpt = str(folder.path / record.last)
        if record.validated_at is None:
            record.validated_at = progress(runner)
        dataset = runner.train_dataloader.dataset
        record.classes = list(classes_of(dataset) or ())
        record.category_ids = list(getattr(dataset, "metainfo", {}).get("category_ids") or ())
        record.config, record.finished = CONFIG if runner.cfg else None, False
        if runner.cfg:
            _write_configs(runner, folder)
        self.folder, self.record = folder, record
        record.write(folder.path)
        return record.validated_at

    def _make_room(self, runner: Runner, folder: WorkFolder, start: Path | None) -> bool:
        """Returns whether `start` was among the old run's files, and so was copied back."""
        target = self._set_aside(runner, folder)
        if not (target and start and not start.exists() and (target / start.name).exists()):
            return False
        with (target / start.name).open("rb") as original, replacing(start) as copy:
            shutil.copyfileobj(original, copy)
        return True

    def _set_aside(self, runner: Runner, folder: WorkFolder) -> Path | None:
        if target := set_aside(folder, in_use=Path(runner.log_dir)):
            runner.logger.info(f"The work folder held an earlier run, which is now in {target}")
            for in_use in visualizer_folders(runner):
                Path(in_use).mkdir(parents=True, exist_ok=True)
        return target

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict[str, Any]) -> None:
        if self.lock is not None:
            self.lock.confirm()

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
            write_atomically(str(folder.path / str(record.last)).encode(), folder.path / POINTER)
            if before.last and Path(before.last).match(STOPPED.format("*")):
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


def _write_configs(runner: Runner, folder: WorkFolder) -> None:
    """The run's own copy, and the one that mmdet's users look for under the config's name."""
    text = literal(runner.cfg.pretty_text).encode()
    write_atomically(text, folder.path / CONFIG)
    source = Path(runner.cfg.filename or CONFIG)
    copy = folder.path / source.with_suffix(".py").name
    is_source = copy.exists() and source.exists() and copy.samefile(source)
    if not copy.exists() or (copy in folder.dumped_configs() and not is_source):
        write_atomically(text, copy)
