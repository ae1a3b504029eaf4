"""Find a run's files in its work folder. Folders with no record are read by their files' names."""

import filecmp
import re
from dataclasses import replace
from pathlib import Path

from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.errors import InputError, some
from mmdino.runs import settings
from mmdino.runs.record import RECORD, RunRecord
from mmdino.runs.settings import Settings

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
    own = config.with_name(CONFIG)
    return own.with_name(RECORD).exists() and own.exists() and filecmp.cmp(config, own, False)


class WorkFolder:
    """A view of the folder as it is when this is made."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.record = RunRecord.read(self.path)
        self._said = self.record or RunRecord()

    def name_of(self, file: str | Path) -> str:
        """As the record holds it."""
        file = Path(file).absolute()
        return file.name if file.parent.resolve() == self.path.resolve() else str(file)

    def _existing(self, name: str | None) -> Path | None:
        return self.path / name if name and (self.path / name).is_file() else None

    def _pointed_at(self) -> Path | None:
        """The pointer is absolute, so in a copied folder only the file's name counts."""
        pointer = self.path / POINTER
        named = pointer.read_text(errors="replace").strip() if pointer.exists() else ""
        return self._existing(re.split(r"[/\\]", named)[-1]) or (
            None if self.record else self._existing(named)
        )

    def checkpoints(self) -> list[Path]:
        """All that a run wrote."""
        named = [path for path in self.path.glob("*.pth") if CHECKPOINT.fullmatch(path.name)]
        recorded = map(self._existing, self._said.checkpoints)
        return sorted({path for path in (*named, *recorded, self._pointed_at()) if path})

    def last(self) -> Path | None:
        """mmengine's pointer comes first, since a stock run that resumes ours moves only that."""
        if found := self._pointed_at() or self._existing(self._said.last):
            return found
        known = self.checkpoints()
        if self.record:  # the folder may also hold the weights that this run started from
            known = [path for path in known if self.name_of(path) in self.record.checkpoints]
        return max((p for p in known if not p.name.startswith("best_")), key=_number, default=None)

    def best(self) -> Path | None:
        if self.record and not self.record.best:
            return None
        if found := self._existing(self._said.best):
            return found
        bests = sorted(self.path.glob("best_*.pth"), key=lambda path: (_number(path), path))
        if len(bests) > 1 and (last := self.last()):
            # A run stores the name of its best in each checkpoint.
            stored = read_checkpoint(last).get("message_hub", {}).get("runtime_info", {})
            names = (Path(str(v)).name for k, v in stored.items() if k.startswith("best_ckpt"))
            if found := next(filter(None, map(self._existing, names)), None):
                return found
        return bests[-1] if bests else None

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
        own = [recorded] if recorded else sorted(self.path.glob("*.py"))
        if trained is None:
            if len(own) != 1:
                raise InputError(
                    f"{self.path} must hold exactly one config (.py), and it has "
                    f"{some([path.name for path in own]) or 'none'}."
                )
            return own[0]
        # A test, or a run that never started, may have put its config in the run's place.
        intruders = [found for _, found in logged if found != trained and not recorded]
        candidates = [(path, settings.parse(path.read_bytes())) for path in own]
        ranked = [pair for pair in candidates if pair[1] == trained]
        ranked += [pair for pair in candidates if pair[1] not in intruders]
        ranked += [pair for pair in logged if pair[1] == trained]
        problems = []
        for path, found in ranked + candidates:
            if found is None:
                continue
            if not (changed := settings.network_changes(trained, found)):
                return path
            problems += [f"{path.name}: {change}." for change in changed]
        if len(own) == 1 and not problems:  # written by hand, so only running it tells more
            return own[0]
        raise InputError.of_all(
            f"{self.path} lacks the config that trained its weights. `mmdino convert` can take "
            "that from the checkpoint.",
            problems,
        )
