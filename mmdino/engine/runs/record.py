"""`run.json`: what a work folder says of its run."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mmdino.errors import InputError
from mmdino.utils.files import write_atomically

RECORD = "run.json"
VERSION_KEY, VERSION = "mmdino_run", 1


@dataclass
class RunRecord:
    """Paths are relative to the work folder, so that it can move.

    Args:
        config: The config that trained the weights.
        classes: The names of the model's labels.
        category_ids: The training file's id of each class.
        best: The checkpoint with the best validation score.
        last: The checkpoint that a resume goes on from.
        finished: Whether the schedule ran to its end.
        planned: The epochs that it was to have; in a loop by iterations, the steps.
        validated_at: The epochs done at the latest validation; in a loop by iterations, the steps.
        checkpoints: Every checkpoint of the run that is still on the disk.
        moving_to: Set while the run is being set aside, so that a kill cannot leave it in halves.
    """

    config: str | None = None
    classes: list[str] = field(default_factory=list)
    category_ids: list[Any] = field(default_factory=list)
    best: str | None = None
    last: str | None = None
    finished: bool = False
    planned: int | None = None
    validated_at: int | None = None
    checkpoints: list[str] = field(default_factory=list)
    moving_to: str | None = None

    @classmethod
    def read(cls, folder: Path) -> "RunRecord | None":
        path = folder / RECORD
        if not path.exists():
            return None
        try:
            values = json.loads(path.read_bytes())
            version = values.pop(VERSION_KEY)
            if version <= VERSION:
                return cls(**values)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(
                f"{path} is damaged, or is not mmdino's record of a run. Move it away, and the "
                "folder will be read without it."
            ) from error
        raise InputError(f"{path} has version {version}, which needs a newer mmdino.")

    def write(self, folder: Path) -> None:
        text = json.dumps({VERSION_KEY: VERSION} | asdict(self), indent=2, default=str)
        write_atomically(f"{text}\n".encode(), folder / RECORD)
