"""Configs as text."""

import traceback
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdino.errors import InputError
from mmdino.files import write_atomically

_formatted: dict[str, str] = {}


class RunConfig(Config):
    """A config as our tools hand it to a runner."""

    @property
    def pretty_text(self) -> str:
        """The runner asks for this at every checkpoint, and yapf takes half a second."""
        key = repr(self.to_dict())
        if key not in _formatted:
            _formatted.clear()
            _formatted[key] = super().pretty_text
        return _formatted[key]

    def dump(self, file: str | Path | None = None) -> Any:
        """Building a runner dumps its config over the run's, or the user's, in the work folder."""
        if file is None:
            return super().dump()
        if Path(file).parent.resolve() != Path(self.work_dir).resolve():
            write_atomically(literal(self.pretty_text).encode(), Path(file))
        return None


def literal(source: str) -> str:
    """mmengine fills in {{...}} even inside strings, and a class name or a path may hold that."""
    return source.replace("{{", r"{\x7b")


def read_config(path: str | Path) -> Config:
    """A config is the user's program, so whatever stops it is theirs to mend."""
    try:
        return Config.fromfile(path)
    except Exception as error:
        cause = error.__cause__ or error
        frames = reversed(traceback.extract_tb(cause.__traceback__))
        if isinstance(cause, SyntaxError):
            said = f"{cause.msg}, in line {cause.lineno}: {(cause.text or '').strip()}"
        else:
            line = next((f" in line {f.lineno}" for f in frames if f.name == "<module>"), "")
            said = f"{type(cause).__name__}{line}: {cause}"
        raise InputError(f"Cannot read the config {path}. {said}") from error
