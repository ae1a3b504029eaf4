"""`pkgutil.find_loader`, which Python 3.14 removed and mmengine and mmcv call."""

import pkgutil
from importlib.util import find_spec
from typing import Any


def _find_loader(name: str) -> Any:
    spec = find_spec(name)
    return None if spec is None else spec.loader


def install() -> None:
    vars(pkgutil).setdefault("find_loader", _find_loader)
