"""Keep the conversion of a model on the hub, so that it is made once."""

import hashlib
import shutil
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch
from filelock import FileLock

from mmdino import zoo
from mmdino.apis.convert.model_folder import write_model_folder
from mmdino.apis.convert.records import Converted
from mmdino.checkpoints.sources import fetch


@cache
def _converter() -> bytes:
    """Any change to the code or the configs may change a conversion, whatever the version says."""
    folders = Path(__file__).parent, Path(zoo.__file__).parent, zoo.CONFIGS
    files = sorted(path for folder in folders for path in folder.rglob("*.py"))
    return b"".join(path.read_bytes() for path in files)


def folder_for(name: str, address: str) -> Path:
    """It may not exist yet. The path of the hub's file names its revision."""
    key = hashlib.sha256(bytes(fetch(address)) + _converter()).hexdigest()[:16]
    return Path(torch.hub.get_dir(), "mmdino", name, key)


def keep(converted: Converted, folder: Path) -> None:
    """In place of that model's earlier conversions. A full or read-only cache only costs time."""
    with suppress(OSError):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder.parent}.lock"):
            for earlier in set(folder.parent.iterdir()) - {folder}:
                shutil.rmtree(earlier)
            write_model_folder(converted, folder)
