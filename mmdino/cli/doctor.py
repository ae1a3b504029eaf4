"""Print the versions and each device's kernel, with the remedy for any mismatch."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """It takes none."""


def run(args: Namespace) -> None:
    from mmdino import health

    faults = 0
    for finding in health.examine():
        print(finding, flush=True)
        faults += finding.remedy is not None
    if faults:
        raise ValueError(f"{faults} of these need attention.")
