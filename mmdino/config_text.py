"""Configs as text."""

from mmengine.config import Config

_formatted: dict[str, str] = {}


class FormattedOnce(Config):
    """The runner asks for its config's text at every checkpoint, and yapf takes half a second."""

    @property
    def pretty_text(self) -> str:
        key = repr(self.to_dict())
        if key not in _formatted:
            _formatted.clear()
            _formatted[key] = super().pretty_text
        return _formatted[key]


def literal(source: str) -> str:
    """mmengine fills in {{...}} even inside strings, and a class name or a path may hold that."""
    return source.replace("{{", r"{\x7b")
