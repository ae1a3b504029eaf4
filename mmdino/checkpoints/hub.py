"""Files on the Hugging Face hub, whose own client caches, locks and checks its downloads."""

import re
from pathlib import Path
from urllib.parse import unquote

from mmdino.errors import InputError, some

SCHEME = "hf://"
ADDRESS = re.compile(
    SCHEME + r"(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>refs/pr/\d+|[^/]+))?(?:/(?P<file>.*))?"
)
USUAL_FILES = ("model.safetensors", "pytorch_model.bin")
WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pth", ".pt", ".ckpt")


def names_a_repository(address: str) -> bool:
    """Whether `address` is of the hub, and leaves the file to be found."""
    parts = ADDRESS.fullmatch(address)
    return parts is not None and not parts["file"]


def download(address: str) -> Path:
    """`address` is `hf://owner/name`, then perhaps `@revision`, then perhaps `/file`."""
    from huggingface_hub import errors, hf_hub_download

    parts = ADDRESS.fullmatch(address)
    if parts is None:
        raise InputError(f"{address} must have the form hf://owner/name[@revision][/file].")
    repository, revision = parts["repository"], parts["revision"] and unquote(parts["revision"])
    try:
        if parts["file"]:
            return Path(hf_hub_download(repository, parts["file"], revision=revision))
        return _weights_of(repository, revision)
    except InputError:
        raise
    except Exception as error:  # the hub client's errors share no base class
        login = "run `hf auth login` or set HF_TOKEN"
        reason = str(error.__cause__ or error).strip().partition("\n")[0]
        causes = {
            errors.GatedRepoError: f"it is gated. Accept its terms on the hub, then {login}.",
            errors.RepositoryNotFoundError: f"there is no such model. If it is private, {login}.",
            errors.RevisionNotFoundError: f"it has no branch, tag or commit named {revision}.",
            errors.LocalEntryNotFoundError: "it is not in the cache, and the hub did not give it "
            f"({reason}). Give the path of a local copy instead.",
            errors.EntryNotFoundError: f"it has no file named {parts['file']}.",
        }
        known = next((kind for kind in causes if isinstance(error, kind)), None)
        failure = FileNotFoundError if known is errors.EntryNotFoundError else OSError
        raise failure(f"Could not fetch {address}: {causes[known] if known else error}") from error


def _weights_of(repository: str, revision: str | None) -> Path:
    """The first of the usual files, or else the only file of weights."""
    from huggingface_hub import errors, hf_hub_download, list_repo_files

    unreachable = None
    for file in USUAL_FILES:
        try:
            cached = unreachable is not None
            return Path(
                hf_hub_download(repository, file, revision=revision, local_files_only=cached)
            )
        except errors.LocalEntryNotFoundError as error:
            unreachable = unreachable or error
        except errors.EntryNotFoundError:
            continue
    if unreachable:
        raise unreachable
    files = list_repo_files(repository, revision=revision)
    weights = [file for file in files if file.endswith(WEIGHT_SUFFIXES)]
    if not weights:
        raise InputError(f"{SCHEME}{repository} has no file of weights, only {some(files)}.")
    if len(weights) > 1:
        raise InputError(
            f"{SCHEME}{repository} has several files of weights. Add one to the address, after a "
            f"slash: {some(weights, 10)}."
        )
    return Path(hf_hub_download(repository, weights[0], revision=revision))
