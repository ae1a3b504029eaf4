"""A stand-in for `mmcv._ext`, which mmcv-lite lacks and `mmdet.models` imports.

It can go when mmdet imports compiled ops only where it calls them.
"""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any, NoReturn

NAME = "mmcv._ext"


class MissingOps(ModuleType):
    """Has every op, so that imports succeed, and refuses each when it is called."""

    def __getattr__(self, op: str) -> Callable[..., NoReturn]:
        if op.startswith("__"):
            raise AttributeError(op)

        def refuse(*args: Any, **kwargs: Any) -> NoReturn:
            raise NotImplementedError(
                f"The compiled op '{op}' is not part of mmcv-lite, and mmdino does not supply it. "
                "Replace mmcv-lite with the full mmcv: pip uninstall mmcv-lite && "
                "pip install --no-build-isolation mmcv==2.1.0"
            )

        return refuse


def install() -> None:
    """Make mmdet importable on mmcv-lite; leave a compiled mmcv as it is."""
    if find_spec("mmcv") is None:
        raise ModuleNotFoundError(
            'mmdino needs mmcv. In the mmdino folder, run: pip install ".[lite]" '
            "(it adds mmcv-lite and needs no compiler).",
            name="mmcv",
        )
    if find_spec(NAME) is None:
        stand_in = MissingOps(NAME)
        # With no loader, mmengine's and mmcv's own probes still answer "not compiled".
        stand_in.__spec__ = ModuleSpec(NAME, loader=None)
        sys.modules[NAME] = stand_in
