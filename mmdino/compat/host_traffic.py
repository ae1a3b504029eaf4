"""Notice what passes between the host and a device. torch keeps its dispatch modes private."""

from typing import Any

import torch
from torch import Tag, Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

aten = torch.ops.aten


def tensors_in(*nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_flatten(nested)[0] if isinstance(leaf, Tensor)]


def _reads(op: Any, args: Any, kwargs: Any) -> bool:
    if op is aten.index.Tensor:
        return any(index.dtype == torch.bool for index in tensors_in(args[1]))
    if Tag.dynamic_output_shape in op.tags:
        return kwargs.get("output_size") is None
    return Tag.data_dependent_output in op.tags


def _copies(op: Any, given: list[Tensor], result: Any) -> bool:
    if op in (aten._to_copy.default, aten.copy_.default):
        return given[-1].device != result.device
    # A lone number on the host becomes an argument of the kernel.
    devices = {tensor.device for tensor in given if tensor.dim() or not tensor.is_cpu}
    # `torch.tensor` copies unseen, and then lifts its result.
    return len(devices) > (0 if op is aten.lift_fresh.default else 1)


class NoHostTraffic(TorchDispatchMode):
    """In this thread, an operator that reads a value back or copies one over raises an error."""

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _reads(op, args, kwargs):
            raise RuntimeError(f"{op} reads a value back to the host")
        result = op(*args, **kwargs)
        if _copies(op, tensors_in(args, kwargs), result):
            raise RuntimeError(f"{op} copies between the host and the device")
        return result
