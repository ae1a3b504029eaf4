"""Turn a checkpoint's address into a local file."""

import hashlib
import re
from pathlib import Path
from urllib.parse import urlparse

import torch


def fetch(address: str) -> Path:
    """`address` is a path, an http(s) URL, `hf://owner/name` or `hf://owner/name/file`."""
    if address.startswith("hf://"):
        return _from_hub(address)
    if address.startswith(("http://", "https://")):
        return _from_url(address)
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


def _from_hub(address: str) -> Path:
    from huggingface_hub import hf_hub_download

    parts = address.removeprefix("hf://").strip("/").split("/", 2)
    if len(parts) < 2:
        raise ValueError(f"{address} must have the form hf://owner/name or hf://owner/name/file.")
    file = parts[2] if len(parts) == 3 else "model.safetensors"
    try:
        return Path(hf_hub_download("/".join(parts[:2]), file))
    except Exception as error:  # the hub client's errors share no base class
        raise OSError(
            f"Could not fetch {file} of {address}: {error}\n"
            "Without access to the hub, give the path of a local copy instead."
        ) from error


def _from_url(url: str) -> Path:
    # torch caches by file name alone, so two models named checkpoint.pth would be confused.
    digest = hashlib.sha256(url.encode()).hexdigest()[:12]
    path = Path(torch.hub.get_dir(), "checkpoints", f"{digest}-{Path(urlparse(url).path).name}")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            torch.hub.download_url_to_file(url, str(path))
        except OSError as error:
            raise OSError(f"Could not download {url}: {error}") from error
    return path
