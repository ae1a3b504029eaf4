"""The files that a comparison is written to."""

import json
from collections.abc import Mapping
from pathlib import Path

from mmdino.apis.benchmark import tables
from mmdino.apis.benchmark.figures import Figures
from mmdino.apis.benchmark.plot import plot
from mmdino.errors import InputError, some
from mmdino.utils.files import replacing, write_atomically

SUFFIXES = {"markdown": ".md", "csv": ".csv", "json": ".json", "plot": ".png"}
PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def choose_files(named: Mapping[str, Path | None], folder: Path | None) -> dict[str, Path]:
    """By format. A fault shows now, and not after all the timing."""
    files = {kind: path for kind, path in named.items() if path is not None}
    for kind, path in files.items():
        if not path.parent.is_dir():
            raise FileNotFoundError(f"The folder of --{kind}, {path.parent}, does not exist.")
    if "plot" in files and files["plot"].suffix.lower() not in PLOT_SUFFIXES:
        raise InputError(f"--plot must end in one of {some(PLOT_SUFFIXES)}.")
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        files = {kind: folder / f"benchmark{end}" for kind, end in SUFFIXES.items()} | files
    if folders := [path for path in files.values() if path.is_dir()]:
        raise InputError(f"{folders[0]} is a folder, so it cannot be written.")
    return files


def write_files(figures: Figures, files: Mapping[str, Path]) -> list[Path]:
    """Those that were written: there may be nothing to plot."""
    contents = {
        "markdown": tables.as_markdown(figures).encode(),
        "csv": tables.as_csv(figures).encode("utf-8-sig"),  # Excel needs the mark
        "json": json.dumps(figures, indent=2).encode(),
    }
    written = []
    for kind, path in files.items():
        if kind in contents:
            write_atomically(contents[kind], path)
        elif (figure := plot(figures)) is not None:
            with replacing(path) as file:
                figure.savefig(file, format=path.suffix[1:].lower(), dpi=120)
        else:
            path.unlink(missing_ok=True)  # an earlier plot would pass for this comparison's
            continue
        written.append(path)
    return written
