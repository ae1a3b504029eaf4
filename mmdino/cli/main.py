"""The `mmdino` command."""

import pickle
from argparse import ArgumentParser
from collections.abc import Sequence

from mmdino.cli import benchmark, convert, demo, detect, doctor, export, init

COMMANDS = {
    "demo": demo,
    "init": init,
    "detect": detect,
    "convert": convert,
    "export": export,
    "benchmark": benchmark,
    "doctor": doctor,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = ArgumentParser(prog="mmdino", description="The DETR family for MMDetection.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    args = parser.parse_args(argv)
    try:
        COMMANDS[args.command].run(args)
    except (OSError, ValueError, pickle.UnpicklingError) as error:
        parser.exit(1, f"mmdino {args.command}: {error}\n")
