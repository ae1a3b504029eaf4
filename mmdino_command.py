"""The start of the `mmdino` command: what may be done only to a process that is ours alone.

It is outside the package, whose import prepares mmdet and takes seconds that `--help` can do
without.
"""

import gc
import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

OUR_MODELS_ONLY = ("detect", "init", "convert", "export", "demo")
YOUNG_OBJECTS = 50_000  # between collections; at Python's 700, they take a fifth of the imports


def _import_without_language_models() -> None:
    """mmdet imports transformers if it can, for models that most commands never run."""
    import_module("mmdino")
    if "transformers" not in sys.modules:
        sys.modules["transformers"] = None  # type: ignore[assignment]
        try:
            import_module("mmdet.models")
        finally:
            del sys.modules["transformers"]


def main() -> None:
    gc.set_threshold(YOUNG_OBJECTS)
    arguments = sys.argv[1:]
    options = arguments[: arguments.index("--")] if "--" in arguments else arguments
    if (not arguments or {"-h", "--help"} & set(options)) and (spec := find_spec("mmdino")):
        sys.modules.setdefault("mmdino", module_from_spec(spec))  # found, but never run
    elif arguments[0] in OUR_MODELS_ONLY:
        _import_without_language_models()
    from mmdino.cli.main import main

    main()
    gc.freeze()  # or the exit searches all of torch for garbage
