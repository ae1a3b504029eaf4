"""Download a checkpoint into torch's cache: once, and whole."""

import hashlib
import logging
import re
import shutil
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.error import HTTPError, URLError
from urllib.parse import urlparse
from urllib.request import Request, urlopen

import torch
from filelock import FileLock
from mmengine.logging import print_log
from tqdm import tqdm

from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.errors import InputError
from mmdino.utils.files import replacing

# Publishers end a name with the start of the file's SHA-256. A date can look like one.
HASH_IN_NAME = re.compile(r"-(?!20\d\d[01]\d[0-3]\d\d*\.)([0-9a-f]{8,64})\.[a-z.]+$")
STALLED = 60  # seconds with no byte


def download(url: str, folder: str | Path | None = None, progress: bool = True) -> Path:
    """The cached copy, fetched first if it is absent or damaged. `folder` replaces the cache."""
    cache = Path(folder or Path(torch.hub.get_dir(), "checkpoints"))
    name = PurePosixPath(urlparse(url).path).name
    stated = match[1] if (match := HASH_IN_NAME.search(name)) else None
    # torch caches by name alone. Without a hash, two files named checkpoint.pth would be confused.
    by_name = cache / name
    by_url = cache / f"{hashlib.sha256(url.encode()).hexdigest()[:12]}-{name}"
    path = by_name if stated else by_url
    for cached in {path: None, by_url: None}:
        if _fault(cached, stated) is None:
            return cached
    try:
        cache.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OSError(f"Cannot cache {url}: {error}. Set TORCH_HOME to another folder.") from error
    with FileLock(f"{path}.lock"):
        if _fault(path, stated) is None:  # another rank fetched it meanwhile
            return path
        try:
            _transfer(url, path, progress)
        except (OSError, HTTPException, ValueError) as error:
            is_offline = isinstance(error, URLError) and not isinstance(error, HTTPError)
            if is_offline and _fault(by_name, stated) is None:
                said = f"Cannot reach {url}, so this loads {by_name}, which has the same name."
                print_log(said, logger="current", level=logging.WARNING)
                return by_name
            raise OSError(
                f"Could not download {url}: {error}. Try again, or put a copy at {path}."
            ) from error
        if fault := _fault(path, stated):
            path.unlink()
            raise OSError(
                f"The download of {url} was not kept: {fault}. Try again. To use the file as it "
                "is, download it yourself and give its path."
            )
    return path


def _transfer(url: str, path: Path, progress: bool) -> None:
    request = Request(url, headers={"User-Agent": "mmdino"})
    with urlopen(request, timeout=STALLED) as response, replacing(path) as file:
        size = response.length
        label = f"Downloading {path.name}"
        with tqdm.wrapattr(response, "read", size, desc=label, disable=not progress) as source:
            shutil.copyfileobj(source, file)
        if size is not None and file.tell() < size:
            raise OSError(f"it was cut short at {file.tell():,} of {size:,} bytes")


def _fault(path: Path, stated_hash: str | None) -> str | None:
    """What is wrong with the copy at `path`, if anything."""
    try:
        if stated_hash:
            found = _sha256(path)[: len(stated_hash)]
            if found != stated_hash:
                return f"its SHA-256 begins with {found}, and its name says {stated_hash}"
        elif path.suffix == ".json":  # the settings beside a model of transformers
            path.stat()
        else:
            read_checkpoint(path)
    except OSError as error:
        return str(error)
    except InputError:  # unsafe, which another download would not change
        pass
    return None


def _sha256(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()
