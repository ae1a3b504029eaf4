"""The `mmdino` command."""

from argparse import ArgumentParser
from collections.abc import Sequence

from mmdino.cli import benchmark, convert, demo, detect, doctor, export, init, report, test, train
from mmdino.cli.faults import plain_errors

COMMANDS = {
    "demo": demo,
    "init": init,
    "train": train,
    "test": test,
    "report": report,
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
    with plain_errors(args.command):
        COMMANDS[args.command].run(args)
