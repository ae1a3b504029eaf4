"""Checkpoints that survive a kill at any moment."""

from pathlib import Path
from typing import Any

from mmengine import dist, fileio, hooks
from mmengine.runner import Runner

from mmdino.config_text import literal
from mmdino.errors import InputError
from mmdino.files import write_atomically
from mmdino.registry import HOOKS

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
    """Takes stock's options. Old files go only once the new one is whole on the disk."""

    backend_args: dict[str, Any] | None

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if self.args:  # stock passes them on, and fails at its first save
            raise InputError(f"default_hooks.checkpoint has no option {next(iter(self.args))!r}.")
        is_local = "://" not in str(self.out_dir) and not self.file_client_args
        if is_local and not self.backend_args:
            self.backend_args = {"backend": BACKEND}

    def before_run(self, runner: Runner) -> None:
        """The runner's copy of the config is read again to detect, and its text must stay text."""
        name = Path(runner.cfg.filename or f"{runner.timestamp}.py").name
        copy = Path(runner.work_dir, name)
        if dist.is_main_process() and copy.suffix == ".py" and copy.exists():
            write_atomically(literal(copy.read_text("utf-8")).encode(), copy)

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
