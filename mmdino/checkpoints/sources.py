"""Turn a checkpoint's address into a local file."""

import re
from pathlib import Path

from mmdino.checkpoints import downloads, hub


def fetch(address: str) -> Path:
    """`address` is a path, an http(s) URL or `hf://owner/name[@revision][/file]`."""
    if address.startswith(hub.SCHEME):
        return hub.download(address)
    if address.startswith(("http://", "https://")):
        return downloads.download(address)
    path = Path(address).expanduser()
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist, or is not a file.")
    return path


def latest_checkpoint(folder: Path) -> Path | None:
    """Only the name in `last_checkpoint` counts if the folder has moved; a kill can empty it."""
    pointer = folder / "last_checkpoint"
    named = Path(pointer.read_text().strip() if pointer.exists() else "")
    numbered = (p for p in folder.glob("*.pth") if re.fullmatch(r"(epoch|iter)_\d+", p.stem))
    newest = sorted(numbered, key=lambda path: int(path.stem.split("_")[1]), reverse=True)
    return next((path for path in (folder / named.name, named, *newest) if path.is_file()), None)
