"""Checkpoints that survive a kill at any moment."""

import operator
from pathlib import Path, PureWindowsPath
from typing import Any

from mmengine import fileio, hooks
from mmengine.runner import Runner

from mmdino.errors import InputError
from mmdino.registry import HOOKS
from mmdino.utils.files import write_atomically

BACKEND = "mmdino_atomic"


@fileio.register_backend(BACKEND, force=True)
class AtomicBackend(fileio.LocalBackend):
    """Writes whole files or none, and only notes what it is told to remove."""

    def __init__(self) -> None:
        self.outdated: list[Path] = []

    def put(self, obj: bytes, filepath: str | Path) -> None:
        write_atomically(obj, Path(filepath))

    def remove(self, filepath: str | Path) -> None:
        self.outdated.append(Path(filepath))

    rmtree = remove  # type: ignore[assignment]


@HOOKS.register_module()
class CheckpointHook(hooks.CheckpointHook):
    """Takes stock's options. Old files go only once the new one is whole on the disk.

    Of two checkpoints with the same score, the later is the best.
    """

    rule_map = {"greater": operator.ge, "less": operator.le}  # noqa: RUF012
    backend_args: dict[str, Any] | None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.args:  # stock passes them on, and fails at its first save
            raise InputError(f"default_hooks.checkpoint has no option {next(iter(self.args))!r}.")
        is_local = "://" not in str(self.out_dir) and not self.file_client_args
        if is_local and not self.backend_args:
            self.backend_args = {"backend": BACKEND}

    def _save_checkpoint(self, runner: Runner) -> None:
        super()._save_checkpoint(runner)
        self._remove_outdated()

    def _save_best_checkpoint(self, runner: Runner, metrics: dict[str, Any]) -> None:
        super()._save_best_checkpoint(runner, metrics)
        self._remove_outdated()

    def _remove_outdated(self) -> None:
        outdated = getattr(self.file_backend, "outdated", [])
        best = [
            getattr(self, "best_ckpt_path", None),
            *getattr(self, "best_ckpt_path_dict", {}).values(),
        ]
        current = {Path(path) for path in (self.last_ckpt, *best) if path}
        for path in outdated:
            # A resumed run learns paths from its checkpoint, which may be another folder's.
            if path.parent == Path(self.out_dir) and path not in current and path.is_file():
                path.unlink()
        outdated.clear()


def checkpoint_hook(runner: Runner) -> Any:
    """Ours, stock's or a user's subclass; None if the run saves nothing."""
    return next((hook for hook in runner.hooks if isinstance(hook, hooks.CheckpointHook)), None)


def checkpoint_folder(runner: Runner) -> Path:
    """Where on a disk the run saves. The hook itself knows only once training starts."""
    options = (runner.cfg.get("default_hooks") or {}).get("checkpoint") or {}
    work_dir, out_dir = Path(runner.work_dir), str(options.get("out_dir") or runner.work_dir)
    is_inside = out_dir == runner.work_dir or "://" in out_dir
    return work_dir if is_inside else Path(out_dir, work_dir.name)


def best_of(hook: Any) -> str | None:
    """By the first metric in `save_best`."""
    paths = getattr(hook, "best_ckpt_path_dict", {}).values()
    return getattr(hook, "best_ckpt_path", None) or next(iter(paths), None)


def forget_best(runtime_info: dict[str, Any], suffix: str | None = None) -> None:
    """The next validation then gives the best, and the file of the old best stays."""
    for key in list(runtime_info):
        if key.startswith(("best_ckpt", "best_score")) and key.endswith(suffix or ""):
            del runtime_info[key]


def adopt_best(hook: Any, runner: Runner) -> None:
    """A checkpoint names its run's best by an absolute path, which may be another folder's."""
    if not hook.save_best or "://" in str(hook.out_dir):
        return
    paths = getattr(hook, "best_ckpt_path_dict", None)
    for metric, stored in list(paths.items()) if paths else [("", hook.best_ckpt_path)]:
        own = Path(hook.out_dir, PureWindowsPath(stored or "").name)
        path = str(own) if own.is_file() else None
        if path is None:
            forget_best(runner.message_hub.runtime_info, metric)
        if paths:
            paths[metric] = path
        else:
            hook.best_ckpt_path = path


def save_between_checkpoints(hook: Any, runner: Runner, name: str, meta: dict[str, Any]) -> None:
    """Make a whole checkpoint the last, without counting it towards `max_keep_ckpts`."""
    backend = {"file_client_args": hook.file_client_args, "backend_args": hook.backend_args}
    has_schedule = runner.param_schedulers is not None
    runner.save_checkpoint(
        hook.out_dir, name, meta=meta, save_param_scheduler=has_schedule, **backend
    )
    hook.last_ckpt = hook.file_backend.join_path(hook.out_dir, name)
