"""print_config: a config with its bases filled in."""

from argparse import Namespace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from mmengine.config import Config

from mmdino.compat.mmdet_tools import replace
from mmdino.config.text import as_text, literal
from mmdino.errors import InputError
from mmdino.utils.files import write_atomically


def print_config(tool: Any, args: Namespace, config: Config) -> None:
    if args.save_path is not None:
        if Path(args.save_path).suffix not in (".py", ".json", ".yml"):
            raise InputError(f"--save-path must end in .py, .json or .yml, not {args.save_path}.")
        args.save_path = str(Path(args.save_path).absolute())  # the tool fails on a bare name
    text = literal(as_text(config))  # mmengine's own text cannot always be read back

    def dump(path: str) -> None:
        if path.endswith(".py"):
            write_atomically(text.encode(), Path(path))
        else:
            config.dump(path)

    readable = SimpleNamespace(pretty_text=text, dump=dump)
    replace(tool, Config=SimpleNamespace(fromfile=lambda _: readable))
