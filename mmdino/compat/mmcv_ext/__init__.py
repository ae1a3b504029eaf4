"""A stand-in for `mmcv._ext`, which mmcv-lite lacks and `mmdet.models` imports.

It serves the common ops, with the signatures by which mmcv's Python calls them: results and
gradients are written into tensors that the caller made. Every other op is refused when called.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

NAME = "mmcv._ext"
# The module that serves each op. It is imported on the first call.
SERVED = {
    op: f"{__name__}.{module}"
    for module, ops in {
        "nms": "nms",
        "soft_nms": "softnms",
        "roi_align": "roi_align_forward roi_align_backward",
        "deform_conv": "deform_conv_forward deform_conv_backward_input "
        "deform_conv_backward_parameters modulated_deform_conv_forward "
        "modulated_deform_conv_backward",
        "focal_loss": "sigmoid_focal_loss_forward sigmoid_focal_loss_backward",
    }.items()
    for op in ops.split()
}


class StandIn(ModuleType):
    """Has every op, so that imports succeed."""

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op.startswith("__"):
            raise AttributeError(op)

        def call(*args: Any, **kwargs: Any) -> Any:
            if op not in SERVED:
                # Not at the top: `import mmdino` must get far enough to explain a broken mmengine.
                from mmdino.compat.mmcv_ext.refusal import missing_op

                raise missing_op(op)
            return getattr(import_module(SERVED[op]), op)(*args, **kwargs)

        return call


def is_in_use() -> bool:
    """False where mmcv is compiled."""
    return isinstance(sys.modules.get(NAME), StandIn)


def serve(module: str, *ops: str) -> None:
    """Name the module that has these ops, for those that a higher layer implements."""
    SERVED.update(dict.fromkeys(ops, module))


def install() -> None:
    """Make mmdet work on mmcv-lite; leave a compiled mmcv as it is."""
    if find_spec("mmcv") is None:
        raise ModuleNotFoundError(
            'mmdino needs mmcv. In the mmdino folder, run: pip install ".[lite]" '
            "(it adds mmcv-lite and needs no compiler).",
            name="mmcv",
        )
    if find_spec(NAME) is None:
        stand_in = StandIn(NAME)
        # With no loader, mmengine's and mmcv's own probes still answer "not compiled".
        stand_in.__spec__ = ModuleSpec(NAME, loader=None)
        sys.modules[NAME] = stand_in
