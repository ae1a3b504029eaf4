"""An unpickler that builds tensors and plain data, and nothing else.

A pickle acts in two ways: it calls the objects that it names, and it sets their state. Both are
limited here. Nothing is imported, and no state is shared between two loads.
"""

import pathlib
import pickle
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from typing import Any, ClassVar

import numpy as np
import torch

from mmdino.compat.torch_load import (
    REBUILDERS,
    WITH_ATTRIBUTES,
    PythonUnpickler,
    UnsafeContentError,
)


class StoredHistory:
    """Takes a HistoryBuffer's place, whose own unpickling installs functions from the file."""


def _nothing(*arguments: Any) -> None:
    """Takes the place of a name that files hold, but that must not work."""


def _empty_array(*arguments: Any) -> np.ndarray:
    return np.empty(0)


def _dtype(code: str, *flags: Any) -> np.dtype:
    """Arrays of objects or of records could hold forged pointers."""
    if np.dtype(code).kind not in "biufcSU":
        raise UnsafeContentError(f"an array of {np.dtype(code)}")
    return np.dtype(code, copy=True)


def _scalar(dtype: np.dtype, content: bytes) -> np.generic:
    return np.frombuffer(content, dtype)[0] if content else dtype.type()


def _bytes(text: str, encoding: str) -> bytes:
    """Pickles write bytes as Latin-1 text. Looking up another encoding would import a module."""
    return text.encode("latin-1")


def _with_attributes(rebuild: Any, kind: Any, arguments: Any, state: Any) -> Any:
    """torch's own function would set the state of any object, and not just a tensor's."""
    tensor = rebuild(*arguments)
    if not (isinstance(tensor, torch.Tensor) and issubclass(kind, torch.Tensor)):
        raise UnsafeContentError(f"a change to an object of type {type(tensor).__name__}")
    return REBUILDERS[WITH_ATTRIBUTES](lambda: tensor, kind, (), state)


def _by_name(module: str, *objects: Any) -> dict[str, Any]:
    return {f"{module}.{item.__name__}": item for item in objects}


_BUILTINS = bytearray, bytes, complex, dict, float, frozenset, int, list, set, tuple
_HISTORY = "mmengine.logging.history_buffer.HistoryBuffer"
ALLOWED: dict[str, Any] = {
    **_by_name("builtins", *_BUILTINS),
    **_by_name("collections", Counter, OrderedDict, defaultdict),
    "_codecs.encode": _bytes,
    # Tensors
    **REBUILDERS,
    WITH_ATTRIBUTES: _with_attributes,
    **_by_name("torch", torch.Size, torch.Tensor, torch.device),
    **_by_name("torch.storage", torch.UntypedStorage),
    **_by_name("torch.nn.parameter", torch.nn.Parameter),
    **{str(v): v for v in vars(torch).values() if type(v) in (torch.dtype, torch.qscheme)},
    # Arrays, under the names of NumPy 1 and 2
    **{f"numpy.{core}.multiarray._reconstruct": _empty_array for core in ("core", "_core")},
    **{f"numpy.{core}.multiarray.scalar": _scalar for core in ("core", "_core")},
    "numpy.dtype": _dtype,
    "numpy.ndarray": _nothing,
    # mmengine's settings and logs. The logs refer to their own methods, by getattr or by name.
    "mmengine.config.config.ConfigDict": dict,
    _HISTORY: StoredHistory,
    **{f"{_HISTORY}.{method}": _nothing for method in ("current", "max", "mean", "min")},
    "builtins.getattr": _nothing,
    # The settings of the papers' training scripts, from any system
    "argparse.Namespace": Namespace,
    **{
        f"{module}.{name}": kind
        for module in ("pathlib", "pathlib._local")
        for name, kind in {
            "PosixPath": pathlib.Path,
            "WindowsPath": pathlib.Path,
            "PurePosixPath": pathlib.PurePosixPath,
            "PureWindowsPath": pathlib.PureWindowsPath,
        }.items()
    },
}
_INSTRUCTIONS: dict[int, Any] = PythonUnpickler.dispatch
WITH_STATE = OrderedDict, Namespace, StoredHistory, torch.Tensor, torch.nn.Parameter


def _allowed_by_user() -> dict[str, Any]:
    """What was given to `torch.serialization.add_safe_globals`, alone or with a name."""
    entries: list[Any] = getattr(torch.serialization, "get_safe_globals", list)()
    pairs = (
        entry if isinstance(entry, tuple) else (entry, f"{entry.__module__}.{entry.__qualname__}")
        for entry in entries
    )
    return {name: item for item, name in pairs}


def _takes_state(target: Any) -> bool:
    """Never a class or a function, which the whole process shares."""
    if type(target) is np.ndarray:
        return target.size == 0  # filling it again would free memory that a tensor may use
    return type(target) in WITH_STATE or type(target) in _allowed_by_user().values()


class SafeUnpickler(PythonUnpickler):
    """Built on the unpickler in Python, since the one in C cannot limit the setting of state."""

    stack: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        path = f"{'builtins' if module == '__builtin__' else module}.{name}"
        allowed = ALLOWED if path in ALLOWED else _allowed_by_user()
        if path not in allowed:
            raise UnsafeContentError(f"a Python object, {path!r}")
        return allowed[path]

    def refuse(self) -> None:
        raise UnsafeContentError("a pickle instruction that checkpoints do not use")

    def load_binpersid(self) -> None:
        # The legacy format's other kind of record, a module's source, makes torch write a file.
        if self.stack[-1][0] not in ("storage", b"storage"):
            raise UnsafeContentError("a module's source")
        self.stack.append(self.persistent_load(self.stack.pop()))

    def load_build(self) -> None:
        target, state = self.stack[-2:]
        if type(target) is dict:  # older versions of ConfigDict repeat their items here
            target.update(self.stack.pop())
            return
        if isinstance(target, np.dtype):  # only the byte order: the rest could make it hold objects
            own: Any = target.__reduce__()[2]
            self.stack[-1] = (own[0], state[1], *own[2:])
        elif not _takes_state(target):
            raise UnsafeContentError(f"a change to an object of type {type(target).__name__}")
        _INSTRUCTIONS[pickle.BUILD[0]](self)

    dispatch: ClassVar[dict[int, Any]] = {
        **_INSTRUCTIONS,
        # Keyword arguments could make a tensor of a raw address. The others go around find_class.
        **dict.fromkeys(
            pickle.NEWOBJ_EX + pickle.PERSID + pickle.EXT1 + pickle.EXT2 + pickle.EXT4, refuse
        ),
        pickle.BINPERSID[0]: load_binpersid,
        pickle.BUILD[0]: load_build,
    }
