"""Make room for a new run by moving the old one, whole, into `earlier_runs/`."""

import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path

from mmdino.engine.runs.folder import CONFIG, EARLIER, POINTER, WorkFolder
from mmdino.engine.runs.record import RECORD, RunRecord


def set_aside(folder: WorkFolder, in_use: Path, out_dir: Path) -> Path | None:
    """Returns the old run's new folder.

    Files that no run wrote stay, as does the log `in_use`. Checkpoints in the new run's `out_dir`
    stay on that disk. Any that lie elsewhere may be another folder's too, and are not moved.
    """
    record = folder.record or RunRecord()
    homes = {folder.path.resolve(), out_dir.resolve()}
    if record.moving_to is None:
        if not folder.checkpoints():
            return None
        names = (f"{EARLIER}/{number}" for number in count(1))
        free = next(name for name in names if not any((home / name).exists() for home in homes))
        record = replace(folder.current_record(), moving_to=free)
        record.write(folder.path)
    inside = str(record.moving_to)
    (folder.path / inside).mkdir(parents=True, exist_ok=True)
    target = WorkFolder(folder.path / inside)

    def destination(name: str) -> Path:
        home = (folder.path / name).parent.resolve()
        return (home / inside if home in homes else home) / Path(name).name

    for config in folder.dumped_configs():  # copied, since a config of the user's may inherit one
        shutil.copy2(config, target.path)
    logs = (log.name for log in folder.log_folders() if log.name != in_use.name)
    for name in (*record.checkpoints, *logs, POINTER, CONFIG):
        if (folder.path / name).exists():
            destination(name).parent.mkdir(parents=True, exist_ok=True)
            (folder.path / name).replace(destination(name))
    renamed = {name: target.name_of(destination(name)) for name in record.checkpoints}
    best, last = (renamed.get(name or "") for name in (record.best, record.last))
    kept = list(renamed.values())
    replace(record, best=best, last=last, checkpoints=kept, moving_to=None).write(target.path)
    (folder.path / RECORD).unlink()
    return target.path
