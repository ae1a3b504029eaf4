"""Python of mmcv's and mmengine's that would go wrong in silence around the stand-in's ops."""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from torch import Tensor

from mmdino.compat.mmcv_ext import is_in_use
from mmdino.compat.mmcv_ext.vision import working_type


def _in_full_precision(batched_nms: Callable[..., Any]) -> Callable[..., Any]:
    """It moves each class's boxes far from the others', which half precision rounds to nothing."""

    @wraps(batched_nms)
    def widened(boxes: Tensor, scores: Tensor, *args: Any, **kwargs: Any) -> Any:
        dtype = working_type(boxes)
        return batched_nms(boxes.to(dtype), scores.to(dtype), *args, **kwargs)

    return widened


def install() -> None:
    """Call this before mmdet's models are imported, since they keep what they import."""
    if not is_in_use():
        return
    # Unless mmcv is compiled, mmengine does not look for deformable convolutions, and gives their
    # offsets the learning rate and the decay of other weights and biases.
    constructor = import_module("mmengine.optim.optimizer.default_constructor")
    vars(constructor)["mmcv_full_available"] = lambda: True
    package, module = import_module("mmcv.ops"), import_module("mmcv.ops.nms")
    widened = _in_full_precision(module.batched_nms)
    vars(package)["batched_nms"] = vars(module)["batched_nms"] = widened
