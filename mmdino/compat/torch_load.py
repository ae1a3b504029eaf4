"""torch's readers of its two checkpoint formats, driven by an unpickler of ours.

`torch.load` takes an unpickler too. But it hands a TorchScript archive to the JIT whatever the
unpickler, and refuses every unpickler when TORCH_FORCE_WEIGHTS_ONLY_LOAD is set.
"""

import pickle
import tarfile
from types import SimpleNamespace
from typing import Any, BinaryIO

import torch

ZIP_SIGNATURE = b"PK\x03\x04"
WITH_ATTRIBUTES = "torch._tensor._rebuild_from_type_v2"
# What files call to make a tensor of a storage. Older versions of torch lack some.
REBUILDERS = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module, names in {
        torch._utils: """
            _rebuild_tensor _rebuild_tensor_v2 _rebuild_tensor_v3 _rebuild_parameter
            _rebuild_parameter_with_state _rebuild_qtensor _rebuild_sparse_tensor
            _rebuild_nested_tensor _rebuild_meta_tensor_no_storage _rebuild_wrapper_subclass
            _rebuild_device_tensor_from_numpy _rebuild_device_tensor_from_cpu_tensor
        """,
        torch._tensor: "_rebuild_from_type_v2",
        torch.serialization: "_get_layout",
    }.items()
    for name in names.split()
    if hasattr(module, name)
}


class UnsafeContentError(pickle.UnpicklingError):
    """Its message names what the file holds."""


class _Archive(torch.PyTorchFileReader):
    """Older versions of torch believe a stated size, and so reach past a record's memory."""

    def get_storage_from_record(self, name: str, nbytes: int, kind: Any) -> Any:
        has_sizes = hasattr(self, "get_record_size")
        if nbytes > (self.get_record_size(name) if has_sizes else len(self.get_record(name))):
            raise pickle.UnpicklingError(f"its record {name} is shorter than it states")
        return super().get_storage_from_record(name, nbytes, kind)


def load_with(unpickler: type, file: BinaryIO, map_location: Any) -> Any:
    """Every pickle in the file goes through `unpickler`; the legacy format has five."""
    module = SimpleNamespace(
        Unpickler=unpickler, load=lambda file, **options: unpickler(file, **options).load()
    )
    signature = file.read(len(ZIP_SIGNATURE))
    file.seek(0)
    if not any(signature):
        raise pickle.UnpicklingError("it is blank")
    if signature == ZIP_SIGNATURE:
        archive: Any = _Archive(file)
        if archive.has_record("constants.pkl"):
            raise UnsafeContentError("a TorchScript program")
        return torch.serialization._load(archive, map_location, module, encoding="utf-8")
    if tarfile.is_tarfile(file):  # torch would unpack it onto the disk, links and all
        raise UnsafeContentError("a tar archive, as the earliest versions of torch wrote")
    file.seek(0)
    return torch.serialization._legacy_load(file, map_location, module, encoding="utf-8")


PythonUnpickler = pickle._Unpickler  # unlike the one in C, its instructions can be replaced
