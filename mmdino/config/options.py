"""Check the arguments of a part against their annotations, and name a fault by its config key."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeVar, Union, cast, get_args, get_origin

from mmdino.errors import InputError, closest


@dataclass(frozen=True, repr=False)
class Bounds:
    least: float
    most: float = math.inf

    def __repr__(self) -> str:
        return f"{self.least} or more" if self.most == math.inf else f"{self.least} to {self.most}"


Count = Annotated[int, Bounds(1)]
Whole = Annotated[int, Bounds(0)]
Amount = Annotated[float, Bounds(0)]
Share = Annotated[float, Bounds(0, 1)]
Epsilon = Annotated[float, Bounds(1e-12, 0.5)]
Options = Mapping[str, Any]

Init = TypeVar("Init", bound=Callable[..., None])
_path: ContextVar[str | None] = ContextVar("config path", default=None)


@contextmanager
def at(path: str) -> Iterator[None]:
    """Parts that are built in this block take their options from `path` of the config."""
    token = _path.set(path)
    try:
        yield
    finally:
        _path.reset(token)


def path_of(part: object) -> str:
    """Where the config has the options of a part that is being built."""
    return _path.get() or getattr(part, "config_path", type(part).__name__)


def unscoped(config: Options | None) -> dict[str, Any]:
    """A copy without the `_scope_` that mmengine adds to what a `mmdet::` base defines."""
    return {key: value for key, value in (config or {}).items() if key != "_scope_"}


def wrong(path: str, key: str, value: Any, wanted: str) -> InputError:
    return InputError(f"{path}.{key} is {value!r}, but must be {wanted}.")


def unknown(path: str, key: str, known: Sequence[str]) -> InputError:
    meant = closest(key, known)
    hint = f"Did you mean '{meant}'?" if meant else f"It takes {', '.join(sorted(known))}."
    return InputError(f"{path} has no option '{key}'. {hint}")


def _number_wanted(value: Any, kind: type, bounds: Bounds | None) -> str | None:
    is_number = isinstance(value, Real if kind is float else Integral)
    is_number &= kind is float or not isinstance(value, bool)
    if is_number and (bounds is None or bounds.least <= value <= bounds.most):
        return None
    if bounds is None:
        return "a number" if kind is float else "a whole number"
    if kind is int:
        return f"a whole number, {bounds}"
    return f"a number {'of' if bounds.most == math.inf else 'from'} {bounds}"


def _wanted(value: Any, annotation: Any) -> str | None:
    """What the value should have been. None if it fits, or if the annotation is of another kind."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        choices = [_wanted(value, choice) for choice in arguments]
        return None if None in choices else " or ".join(map(str, choices))
    if origin is Annotated:
        return _number_wanted(value, *arguments)
    if annotation in (int, float):
        return _number_wanted(value, annotation, None)
    if origin is Literal or annotation in (bool, NoneType):
        allowed = {bool: (True, False), NoneType: (None,)}.get(annotation, arguments)
        return None if value in allowed else " or ".join(map(repr, allowed))
    if origin is Mapping:
        return None if isinstance(value, Mapping) else "a dict"
    if origin is Sequence:
        if not isinstance(value, list | tuple):
            return "a list"
        fault = next(filter(None, (_wanted(item, arguments[0]) for item in value)), None)
        return fault and f"a list, each item {fault}"
    return None


def check(path: str, key: str, value: Any, annotation: Any) -> None:
    if wanted := _wanted(value, annotation):
        raise wrong(path, key, value, wanted)


def options_of(kind: Any) -> dict[str, inspect.Parameter]:
    """The named arguments of a class, with those that it hands on to its bases."""
    makers = [kind]
    if isinstance(kind, type):
        makers = [vars(base)["__init__"] for base in kind.__mro__[:-1] if "__init__" in vars(base)]
    options: dict[str, inspect.Parameter] = {}
    for maker in makers:
        own = inspect.signature(maker).parameters.values()
        named = (p for p in own if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY))
        options = {p.name: p for p in named if p.name != "self"} | options
        if all(p.kind != p.VAR_KEYWORD for p in own):
            break
    return options


def checked(**idle: Any) -> Callable[[Init], Init]:
    """Make an `__init__` refuse, by name, an argument that is unknown, missing or out of bounds.

    Args:
        idle: Options of mmdet's that are accepted and then dropped, each with the annotation of the
            values that change nothing here.
    """

    def decorate(init: Init) -> Init:
        parameters = inspect.signature(init).parameters
        hands_on = any(p.kind == p.VAR_KEYWORD for p in parameters.values())

        @wraps(init)
        def checking(self: Any, *arguments: Any, **options: Any) -> None:
            path = path_of(self)
            for key in idle.keys() & options.keys():
                check(path, key, options.pop(key), idle[key])
            if not hands_on and (strangers := sorted(options.keys() - parameters.keys())):
                children = getattr(self, "slots", {})
                known = [children[x].key if x in children else x for x in options_of(type(self))]
                raise unknown(path, strangers[0], [*known, *idle])
            given = dict(zip(parameters, (self, *arguments), strict=False)) | options
            for name, parameter in parameters.items():
                if name in given:
                    check(path, name, given[name], parameter.annotation)
                elif (
                    parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD
                ):
                    raise InputError(f"{path} needs the option '{name}'.")
            init(self, *arguments, **options)

        return cast(Init, checking)

    return decorate
