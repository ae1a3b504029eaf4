"""Read a checkpoint file without running anything that it holds."""

import argparse
import pickle
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from mmengine.logging import HistoryBuffer

from mmdino.runtime import torch_is_at_least

CONFIG_TEXT = "config_text"
SAFE_LOADING = torch_is_at_least("2.6")


class _StoredHistory:
    """Takes a HistoryBuffer's place, whose own unpickling installs functions from the file."""


def _no_attribute(owner: object, name: str) -> None:
    """Takes getattr's place: mmengine pickles references to HistoryBuffer's methods with it."""


def _plain_data() -> list[Any]:
    """What mmengine's and the papers' checkpoints hold beside tensors."""
    rebuild_array, rebuild_scalar = np.empty(0).__reduce__()[0], np.float64().__reduce__()[0]
    return [
        (_StoredHistory, "mmengine.logging.history_buffer.HistoryBuffer"),
        (_no_attribute, "builtins.getattr"),
        (dict, "mmengine.config.config.ConfigDict"),
        *((rebuild_array, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")),
        *((rebuild_scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
        *{type(np.dtype(code)) for code in "?bhilqBHILQefdU"},
        np.ndarray,
        np.dtype,
        argparse.Namespace,
    ]


def read_checkpoint(path: Path, map_location: Any = "cpu") -> Any:
    """The file's content. Config text, which mmengine would evaluate, moves to `CONFIG_TEXT`."""
    try:
        checkpoint = _deserialise(path, map_location)
    except Exception as error:  # a damaged file fails with whatever its bytes lead to
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if isinstance(error, pickle.UnpicklingError) and needed:
            raise pickle.UnpicklingError(
                f"{path} holds a Python object, {needed[1]}, whose loading could run code. If you "
                "trust the file, open it with torch.load(weights_only=False) and save its "
                "'state_dict' alone."
            ) from error
        if isinstance(error, pickle.UnpicklingError) and "zipfile format" in str(error):
            raise OSError(
                f"{path} is damaged, or is in the format of torch 1.5 and earlier, which torch "
                f"{torch.__version__} cannot load safely. If you trust the file, open it with "
                "torch.load(weights_only=False) and save it again."
            ) from error
        raise OSError(f"{path} is damaged or is not a checkpoint: {error}") from error
    if isinstance(checkpoint, dict):
        hub = _entry(checkpoint, "message_hub")
        for holder in (_entry(checkpoint, "meta"), _entry(hub, "runtime_info")):
            for key in holder.keys() & {"cfg", "config"}:
                holder[CONFIG_TEXT] = holder.pop(key)
        scalars = _entry(hub, "log_scalars")
        for name, stored in scalars.items():
            if isinstance(stored, _StoredHistory):
                state = vars(stored)
                scalars[name] = HistoryBuffer(state["_log_history"], state["_count_history"])
    return checkpoint


def _entry(holder: dict[str, Any], key: str) -> dict[str, Any]:
    entry = holder.get(key)
    return entry if isinstance(entry, dict) else {}


def _deserialise(path: Path, map_location: Any) -> Any:
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    if not SAFE_LOADING:
        warnings.warn(
            f"Safe loading needs torch 2.6 or later. With {torch.__version__}, a .pth file can run "
            "code: load only those that you trust.",
            stacklevel=1,
        )
        return torch.load(path, map_location)
    # Leaving the block removes its entries, so keep out those that the user has allowed already.
    allowed = torch.serialization.get_safe_globals()
    with torch.serialization.safe_globals([item for item in _plain_data() if item not in allowed]):
        return torch.load(path, map_location, weights_only=True)
