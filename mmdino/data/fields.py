"""The values that every format of annotations has. Each raises ValueError with its fault."""

import math
from reprlib import repr as brief
from typing import Any

from mmdino.data.annotations import as_name


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{brief(value)} is not text")
    return value


def as_class(value: Any) -> str:
    if not (name := as_name(value if isinstance(value, int) else as_text(value))):
        raise ValueError("it is blank")
    return name


def as_number(value: Any) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{brief(value)} is not a number") from None
    if not math.isfinite(number):
        raise ValueError(f"{brief(value)} is not finite")
    return number


def as_size(width: Any, height: Any) -> tuple[int, int] | None:
    """None if a side is blank or 0."""
    size = round(as_number(width or 0)), round(as_number(height or 0))
    return size if min(size) > 0 else None
