"""Read one dict of a config strictly: an option that nothing takes is an error."""

from collections.abc import Mapping
from typing import Any

from mmdino.errors import InputError, closest


class Section:
    """Leaves the caller's dict untouched. `close` checks it and every child."""

    def __init__(self, path: str, values: Mapping[str, Any] | None) -> None:
        if values is not None and not isinstance(values, Mapping):
            raise InputError(f"{path} must be a dict, not {values!r}.")
        self.path = path
        self._values = dict(values or {})
        self._known = {"_scope_"}  # mmengine adds it to what `mmdet::` bases define
        self._children: list[Section] = []

    def take(self, key: str, default: Any = None) -> Any:
        self._known.add(key)
        return self._values.get(key, default)

    def child(self, key: str, default: Mapping[str, Any] | None = None) -> "Section":
        self._children.append(Section(f"{self.path}.{key}", self.take(key, default)))
        return self._children[-1]

    def choice(self, key: str, *allowed: Any) -> Any:
        """The first of `allowed` is the default."""
        value = self.take(key, allowed[0])
        if value not in allowed:
            raise self.error(key, " or ".join(map(repr, allowed)))
        return value

    def flag(self, key: str, default: bool) -> bool:
        return bool(self.choice(key, default, not default))

    def count(self, key: str, default: int | None = None, least: int = 1) -> int:
        value = self.take(key, default)
        if not isinstance(value, int) or isinstance(value, bool) or value < least:
            raise self.error(key, f"a whole number, {least} or more")
        return value

    def number(self, key: str, default: float, least: float = 0, most: float = 1e30) -> float:
        value = self.take(key, default)
        if not isinstance(value, int | float) or not least <= value <= most:
            bounds = f"from {least} to {most}" if most < 1e30 else f"of {least} or more"
            raise self.error(key, f"a number {bounds}")
        return float(value)

    def error(self, key: str, wanted: str) -> InputError:
        found = f"is {self._values[key]!r}" if key in self._values else "is not set"
        return InputError(f"{self.path}.{key} {found}, but must be {wanted}.")

    def close(self) -> None:
        for key in sorted(self._values.keys() - self._known):
            options = sorted(self._known - {"_scope_"})
            meant = closest(key, options)
            hint = f"Did you mean '{meant}'?" if meant else f"It takes {', '.join(options)}."
            raise InputError(f"{self.path} has no option '{key}'. {hint}")
        for child in self._children:
            child.close()
