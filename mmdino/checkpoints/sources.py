"""Turn a checkpoint's address into a local file."""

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
