"""Make room for a new run by moving the old one, whole, into `earlier_runs/`."""

import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

from mmdino.runs.folder import CONFIG, EARLIER, POINTER, WorkFolder
from mmdino.runs.record import RECORD, RunRecord


def set_aside(folder: WorkFolder, in_use: Path) -> Path | None:
    """Returns the old run's new folder. Files that no run wrote stay, as does the log `in_use`."""
    record = folder.record or RunRecord()
    if record.moving_to is None:
        if not (checkpoints := folder.checkpoints()):
            return None
        homes = {folder.path, *(path.parent for path in checkpoints)}
        names = (f"{EARLIER}/{number}" for number in count(1))
        free = next(name for name in names if not any((home / name).exists() for home in homes))
        record = replace(folder.current_record(), moving_to=free)
        record.write(folder.path)
    inside = str(record.moving_to)
    target = folder.path / inside
    target.mkdir(parents=True, exist_ok=True)

    def moved(name: str | None) -> str | None:
        """A checkpoint that the config sent to another disk stays on that disk."""
        path = Path(name or "")
        return str(path.parent / inside / path.name) if path.is_absolute() else name

    for config in folder.dumped_configs():  # copied, since a config of the user's may inherit one
        shutil.copy2(config, target)
    logs = (log.name for log in folder.log_folders() if log.name != in_use.name)
    for name in (*record.checkpoints, *logs, POINTER, CONFIG):
        if (source := folder.path / name).exists():
            (source.parent / inside).mkdir(parents=True, exist_ok=True)
            source.replace(source.parent / inside / source.name)
    kept = [str(moved(name)) for name in record.checkpoints]
    best, last = moved(record.best), moved(record.last)
    replace(record, best=best, last=last, checkpoints=kept, moving_to=None).write(target)
    (folder.path / RECORD).unlink()
    return target
