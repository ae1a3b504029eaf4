"""Read a checkpoint file without running anything that it holds."""

from pathlib import Path
from typing import Any, BinaryIO

import safetensors.torch
from mmengine.logging import HistoryBuffer

from mmdino.checkpoints.unpickler import SafeUnpickler, StoredHistory
from mmdino.compat.torch_load import UnsafeContentError, load_with
from mmdino.errors import InputError

CONFIG_TEXT = "config_text"

LFS_POINTER = b"version https://git-lfs"


def read_checkpoint(path: Path, map_location: Any = "cpu") -> Any:
    """The file's content. Config text, which mmengine would evaluate, moves to `CONFIG_TEXT`.

    Args:
        path: A `.safetensors` file, or one that `torch.save` wrote in its zip or legacy format.
        map_location: As for `torch.load`. With "meta" the values of tensors are not kept, which
            is the cheap way to the rest. Tensors of `.safetensors` files are always on the CPU.

    Raises:
        InputError: The file holds an object that could run code.
        OSError: The file is damaged, or is no checkpoint.
    """
    with path.open("rb") as file:
        try:
            if path.suffix == ".safetensors":
                return safetensors.torch.load_file(path)
            return _read_pickled(file, map_location)
        except UnsafeContentError as error:
            raise InputError(
                f"{path} holds {error}, whose loading could run code. If you trust the file, open "
                "it with torch.load(weights_only=False) and save its 'state_dict' alone."
            ) from error
        except Exception as error:  # a damaged file fails with whatever its bytes lead to
            cause = str(error) or "it ends too soon"
            file.seek(0)
            if file.read(len(LFS_POINTER)) == LFS_POINTER:
                cause = "it is a Git LFS pointer. Run `git lfs pull`"
            raise OSError(f"{path} is damaged or is not a checkpoint: {cause}") from error


def _read_pickled(file: BinaryIO, map_location: Any) -> Any:
    checkpoint = load_with(SafeUnpickler, file, map_location)
    if isinstance(checkpoint, dict):
        hub = _entry(checkpoint, "message_hub")
        for holder in (_entry(checkpoint, "meta"), _entry(hub, "runtime_info")):
            for key in holder.keys() & {"cfg", "config"}:
                holder[CONFIG_TEXT] = holder.pop(key)
        scalars = _entry(hub, "log_scalars")
        for name, stored in scalars.items():
            if isinstance(stored, StoredHistory):
                state = vars(stored)
                scalars[name] = HistoryBuffer(state["_log_history"], state["_count_history"])
    return checkpoint


def _entry(holder: dict[str, Any], key: str) -> dict[str, Any]:
    entry = holder.get(key)
    return entry if isinstance(entry, dict) else {}
