"""The tensors and class names in a checkpoint, wherever its writer put them."""

from typing import Any

from torch import Tensor

State = dict[str, Tensor]
UNNAMED = "class {}"  # what conversion calls the rows of a file that names none


def tensors_in(checkpoint: Any) -> State:
    if isinstance(checkpoint, dict):
        state = checkpoint.get("model", checkpoint.get("state_dict", checkpoint))
        if isinstance(state, dict) and state and all(isinstance(v, Tensor) for v in state.values()):
            return {str(name).removeprefix("module."): value for name, value in state.items()}
    raise ValueError("It holds no table of tensors, whether alone, as 'model' or as 'state_dict'.")


def classes_in(checkpoint: dict[str, Any]) -> tuple[str, ...] | None:
    meta = checkpoint.get("meta") or {}
    entries = {key.lower(): value for key, value in (meta.get("dataset_meta") or meta).items()}
    names = entries.get("classes") or ()
    names = (names,) if isinstance(names, str) else tuple(map(str, names))
    return None if all(name == UNNAMED.format(row) for row, name in enumerate(names)) else names
