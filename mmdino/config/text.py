"""Configs as text."""

import math
import traceback
from pathlib import Path, PurePath
from typing import Any

from mmengine.config import Config

from mmdino.errors import InputError
from mmdino.utils.files import write_atomically

_formatted: dict[str, str] = {}


class _Source:
    """mmengine writes any object but a string as its `str`."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


def _readable(value: Any) -> Any:
    """mmengine would write a path or an infinity as bare names, which cannot be read back."""
    if isinstance(value, dict):
        return {key: _readable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_readable, value))
    if isinstance(value, float) and not math.isfinite(value):
        return _Source(f"float('{value}')")
    return str(value) if isinstance(value, PurePath) else value


def as_text(config: Config) -> str:
    """Every setting, as Python that gives it back."""
    is_ours = isinstance(config, RunConfig)
    return str((config if is_ours else Config(_readable(config.to_dict()))).pretty_text)


class RunConfig(Config):
    """A config as our tools hand it to a runner."""

    @property
    def pretty_text(self) -> str:
        """The runner asks for this at every checkpoint, and yapf takes half a second."""
        key = repr(self.to_dict())
        if key not in _formatted:
            _formatted.clear()
            _formatted[key] = Config(_readable(self.to_dict())).pretty_text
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
