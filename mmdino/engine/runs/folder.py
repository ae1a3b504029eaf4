"""Find a run's files in its work folder. Folders with no record are read by their files' names."""

import filecmp
import os
import re
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.engine.runs import settings
from mmdino.engine.runs.record import RECORD, RunRecord
from mmdino.engine.runs.settings import Settings
from mmdino.errors import InputError, some

CONFIG = "run_config.py"  # mmengine's own copy is replaced by any runner that is built there
POINTER = "last_checkpoint"  # mmengine's
EARLIER = "earlier_runs"
STOPPED = "stopped_iter_{}.pth"
CHECKPOINT = re.compile(r"(best_.*|(stopped_)?(epoch|iter)_\d+(-[0-9a-f]{8})?)\.pth")
LOG_FOLDER = re.compile(r"\d{8}_\d{6}")


def _number(path: Path) -> int:
    return int(["0", *re.findall(r"\d+", path.stem)][-1])


def _is_dump(path: Path) -> bool:
    """Whether a runner wrote this config, as it does with every setting spelt out."""
    return "work_dir" in (settings.parse(path.read_bytes()) or ())


def is_runs_own(config: Path) -> bool:
    """Whether this is a work folder's config, and so belongs with the checkpoints beside it."""
    folder, own = config.parent, config.with_name(CONFIG)
    if not any((folder / name).exists() for name in (RECORD, POINTER)) or not _is_dump(config):
        return False
    # A run in the current folder stands among the user's own configs.
    return not folder.samefile(".") or (own.exists() and filecmp.cmp(config, own, shallow=False))


def checkpoints_in(folder: Path, like: str = "") -> list[Path]:
    """Those with mmengine's names, and those whose name differs from `like` only in a number."""
    similar = re.sub(r"\d+", r"\\d+", re.escape(like))
    files = folder.glob("*") if like else folder.glob("*.pth")
    return [p for p in files if CHECKPOINT.fullmatch(p.name) or re.fullmatch(similar, p.name)]


class WorkFolder:
    """A view of the folder as it is when this is made."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record = RunRecord.read(self.path)
        self._said = self.record or RunRecord()
        pointer = self.path / POINTER
        named = pointer.read_text(errors="replace").strip() if pointer.exists() else ""
        self._pointer = Path(named.replace("\\", "/"))

    def name_of(self, file: str | Path) -> str:
        """As the record holds it."""
        folder, name = Path(file).parent.resolve(), Path(file).name
        return Path(os.path.relpath(folder, self.path.resolve()), name).as_posix()

    def _existing(self, name: str | None) -> Path | None:
        """A folder that moved without its `out_dir` finds that by mmengine's absolute pointer."""
        places = [self.path / name] if name else []
        if name and name.startswith("../"):
            places.append(self._pointer.parent / Path(name).name)
        return next((place for place in places if place.is_file()), None)

    def _pointed_at(self) -> Path | None:
        """The pointer is absolute, so in a copied folder only the file's name counts."""
        inside = self._existing(self._pointer.name)
        return inside or (self._pointer if self._pointer.is_file() and not self.record else None)

    def _is_record_stale(self) -> bool:
        """A runner without our hooks moves the pointer, and not the record."""
        pointed = self._pointed_at()
        return pointed is not None and self.name_of(pointed) != self._said.last

    def checkpoints(self) -> list[Path]:
        """All that a run wrote, in this folder or in the `out_dir` of its config."""
        last = self._pointed_at() or self._existing(self._said.last)
        named = checkpoints_in(self.path) + (checkpoints_in(last.parent, last.name) if last else [])
        recorded = filter(None, map(self._existing, self._said.checkpoints))
        return sorted({self.name_of(path): path for path in (*named, *recorded)}.values())

    def last(self) -> Path | None:
        if found := self._pointed_at() or self._existing(self._said.last):
            return found
        known = self.checkpoints()
        if self.record:  # the folder may also hold the weights that this run started from
            known = [path for path in known if self.name_of(path) in self.record.checkpoints]
        return max((p for p in known if not p.name.startswith("best_")), key=_number, default=None)

    def best(self) -> Path | None:
        is_recorded = self.record is not None and not self._is_record_stale()
        bests = [path for path in self.checkpoints() if path.name.startswith("best_")]
        if not bests or (is_recorded and not self._said.best):
            return None
        # A run also stores the name of its best in each checkpoint, whoever's hooks it has.
        last = self.last()
        hub = read_checkpoint(last, "meta").get("message_hub") if last else None
        stored = (hub or {}).get("runtime_info", {})
        names = [PureWindowsPath(v).name for k, v in stored.items() if k.startswith("best_ckpt")]
        candidates = [path for name in names for path in bests if path.name == name]
        if is_recorded:
            candidates += filter(None, [self._existing(self._said.best)])
        if candidates or (hub and not names):
            return next(iter(candidates), None)
        return max(bests, key=lambda path: (_number(path), path))

    def current_record(self) -> RunRecord:
        """The record, or a new one, with the checkpoints that are there."""
        best, last = (self.name_of(path) if path else None for path in (self.best(), self.last()))
        names = list(map(self.name_of, self.checkpoints()))
        return replace(self._said, best=best, last=last, checkpoints=names)

    def weights(self) -> Path:
        """The best checkpoint if the run kept one, and else the last."""
        if found := self.best() or self.last():
            return found
        earlier = sorted(map(str, self.path.glob(f"{EARLIER}/*")))
        hint = f" Its earlier runs are {some(earlier)}." if earlier else ""
        raise InputError(f"{self.path} holds no model.pth, and no checkpoint of a run.{hint}")

    def log_folders(self) -> list[Path]:
        return sorted(
            p for p in self.path.glob("*_*") if LOG_FOLDER.fullmatch(p.name) and p.is_dir()
        )

    def dumped_configs(self) -> list[Path]:
        return [path for path in sorted(self.path.glob("*.py")) if _is_dump(path)]

    def config(self, trained: Settings | None) -> Path:
        """The config file that agrees with the settings which a checkpoint says `trained` it.

        The checkpoint's own text is never used as a config, because building one runs code.
        """
        logged = [
            (path, settings.parse(path.read_bytes()))
            for folder in self.log_folders()
            if (path := folder / "vis_data" / "config.py").is_file()
        ]
        recorded = self._existing(self._said.config)
        own = sorted(self.path.glob("*.py"))
        if recorded:  # the copy under the config's name may be all that a stock runner has left
            own = [recorded, *(self.dumped_configs() if trained else ())]
        if trained is None:
            if len(own) != 1:
                raise InputError(
                    f"{self.path} must hold exactly one config (.py), and it has "
                    f"{some([path.name for path in own]) or 'none'}."
                )
            return own[0]
        # A test, or a run that never started, may have put its config in the run's place.
        intruders = [found for _, found in logged if found != trained]
        candidates = [(path, settings.parse(path.read_bytes())) for path in own]
        # The run's own config comes first if it is untouched, or if the user has edited it.
        ranked = [pair for pair in candidates[: bool(recorded)] if pair[1] not in intruders]
        ranked += [pair for pair in candidates if pair[1] == trained]
        ranked += [pair for pair in candidates if pair[1] not in intruders and not recorded]
        ranked += [pair for pair in logged if pair[1] == trained]
        problems = []
        for path, found in ranked + candidates[: 1 if recorded else None]:
            if found is None:
                continue
            if not (changed := settings.network_changes(trained, found)):
                return path
            problems += [f"{path.name}: {change}." for change in changed]
        if (
            recorded or len(own) == 1
        ) and not problems:  # written by hand, so only running it tells more
            return own[0]
        raise InputError.of_all(
            f"{self.path} lacks the config that trained its weights. `mmdino convert` can take "
            "that from the checkpoint.",
            problems,
        )
