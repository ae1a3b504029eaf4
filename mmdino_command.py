"""The start of the `mmdino` command.

It is outside the package, whose import prepares mmdet and takes seconds that `--help` can do
without.
"""

import sys
from importlib.util import find_spec, module_from_spec


def main() -> None:
    arguments = sys.argv[1:]
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if (not arguments or {"-h", "--help"} & set(options)) and (spec := find_spec("mmdino")):
        sys.modules.setdefault("mmdino", module_from_spec(spec))  # found, but never run
    from mmdino.cli.main import main

    main()
