"""mmdet's tools are scripts with no interface, so they are adapted through their global names."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import mmdet

from mmdino.errors import InputError

FOLDER = Path(mmdet.__file__).parent / ".mim" / "tools"


def load_tool(name: str) -> Any:
    """A fresh copy of the installed script as a module, which has not run its `main` yet."""
    path = next(FOLDER.glob(f"*/{name}.py"), None)
    spec = path and spec_from_file_location(f"mmdet_tools.{name}", path)
    if not spec or not spec.loader:
        raise InputError(f"This install of mmdet has no {name}.py in {FOLDER}.")
    tool = module_from_spec(spec)
    # analyze_logs imports seaborn for a style alone, which matplotlib has too.
    lacks_seaborn = "seaborn" not in sys.modules
    sys.modules.setdefault("seaborn", ModuleType("seaborn"))
    try:
        spec.loader.exec_module(tool)
    finally:
        if lacks_seaborn:
            del sys.modules["seaborn"]
    return tool


def parse_arguments(tool: Any, command: str, argv: Sequence[str]) -> Namespace:
    """The tool's `main` then takes these very arguments, with any changes made to them."""
    with mock.patch.object(sys, "argv", [command, *argv]):
        args: Namespace = tool.parse_args()
    replace(tool, parse_args=lambda: args)
    return args


def replace(tool: Any, **names: Any) -> None:
    """Setting a name that the script no longer uses would change nothing, so that is refused."""
    if missing := [name for name in names if not hasattr(tool, name)]:
        raise InputError(
            f"{tool.__file__} has no '{missing[0]}', so mmdino cannot adapt this version of it."
        )
    vars(tool).update(names)
