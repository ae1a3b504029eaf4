"""The tensors and class names in a checkpoint, wherever its writer put them."""

from typing import Any

from torch import Tensor

from mmdino.errors import InputError

State = dict[str, Tensor]
BY_LABEL = "classes_by_label"  # in the meta of a run whose data set may list them in another order
UNNAMED = "class {}"  # what conversion calls the rows of a file that names none


def tensors_in(checkpoint: Any) -> State:
    if isinstance(checkpoint, dict):
        state = checkpoint.get("model", checkpoint.get("state_dict", checkpoint))
        if isinstance(state, dict) and state and all(isinstance(v, Tensor) for v in state.values()):
            return {str(name).removeprefix("module."): value for name, value in state.items()}
    raise InputError("It holds no table of tensors, whether alone, as 'model' or as 'state_dict'.")


def dataset_meta_in(checkpoint: dict[str, Any]) -> dict[str, Any]:
    """What the training set said of itself. Early versions of mmdet wrote capitals: CLASSES."""
    meta = checkpoint.get("meta") or {}
    loose = {key: value for key, value in meta.items() if key.lower() in ("classes", "palette")}
    entries = meta.get("dataset_meta") or loose
    return {key.lower() if key.isupper() else key: value for key, value in entries.items()}


def classes_in(checkpoint: dict[str, Any], as_listed: bool = False) -> tuple[str, ...] | None:
    """By label, or else as the training set listed them."""
    names = None if as_listed else (checkpoint.get("meta") or {}).get(BY_LABEL)
    names = names or dataset_meta_in(checkpoint).get("classes") or ()
    names = (names,) if isinstance(names, str) else tuple(map(str, names))
    return None if all(name == UNNAMED.format(row) for row, name in enumerate(names)) else names
