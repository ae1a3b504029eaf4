"""Check the versions, a training step and each device's kernel, and give remedies."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(args: Namespace) -> None:
    from mmdino.apis.doctor import health
    from mmdino.errors import InputError

    faults = 0
    for finding in health.examine():
        print(finding, flush=True)
        faults += finding.remedy is not None
    if faults:
        raise InputError(f"{faults} of these need attention.")
