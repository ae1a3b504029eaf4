"""One line for a fault of the user's, and a traceback for one of ours."""

import io
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from mmdino.errors import InputError

LIBRARIES = {"mmengine", "mmcv", "mmdet", "torch"}


def _refused_part(error: Exception) -> str | None:
    """The message, if a registry or a library's class turned down a dict of the config."""
    if not isinstance(error, KeyError | TypeError | ValueError | AssertionError):
        return None
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    builds = [i for i, frame in enumerate(frames) if frame.f_code.co_name == "build_from_cfg"]
    if not builds:
        return None
    part, inner = frames[builds[-1]].f_locals.get("cfg"), frames[builds[-1] + 1 :]
    if not isinstance(part, dict):
        return None
    unknown = re.search(r"unexpected keyword argument '(\w+)'", str(error))
    packages = {frame.f_globals.get("__name__", "").partition(".")[0] for frame in inner}
    if not (packages <= LIBRARIES or (unknown and unknown[1] in part)):
        return None
    cause = str(error.args[0]) if error.args else traceback.extract_tb(error.__traceback__)[-1].line
    # The rest of a registry's message is advice on writing a module.
    return f"The config's {part.get('type')} cannot be built: {str(cause).split(' Please ')[0]}"


def _fail(command: str, message: object) -> NoReturn:
    print(f"mmdino {command}: {message}", file=sys.stderr)
    raise SystemExit(1)


@contextmanager
def plain_errors(command: str) -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a class name may be beyond the pipe's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except (InputError, OSError, FloatingPointError) as error:
        _fail(command, error)
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    except Exception as error:
        if message := _refused_part(error):
            _fail(command, message)
        raise
