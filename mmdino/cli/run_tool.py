"""`mim run mmdino TOOL`: one of mmdet's own tools, with its own arguments."""

import sys
from collections.abc import Sequence

from mmdino.apis.tools import launch
from mmdino.cli.faults import plain_errors


def main(name: str, argv: Sequence[str] | None = None) -> None:
    with plain_errors(name):
        launch(name, sys.argv[1:] if argv is None else argv)
