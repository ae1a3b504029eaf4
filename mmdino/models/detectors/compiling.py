"""What `compile=True` does to our detectors.

Traced whole, a step would be compiled again for each image size and box count, which steer its
Python. So the step stays eager, and its transformer layers are compiled, once for all sizes.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from mmdino.compat.torch_ops import independent_sizes, is_compiled
from mmdino.errors import InputError
from mmdino.models.layers.stack import Layer
from mmdino.utils.runtime import is_compiling, torch_is_at_least


@torch.compiler.disable
def _with_compiled_layers(model: Any, method: Callable[..., Any], *args: Any) -> Any:
    if not torch_is_at_least("2.6"):
        raise InputError(f"compile needs torch 2.6 or later, and this is {torch.__version__}.")
    for stack in (model.encoder, model.decoder):
        for layer in stack.modules():
            if isinstance(layer, Layer) and not is_compiled(layer):
                layer.compile(dynamic=True)
    with independent_sizes():
        return method(model, *args)


def run_step(model: nn.Module, method: Callable[..., Any], *args: Any) -> Any:
    """`method(model, *args)`, with the layers compiled if a compiler is tracing this call."""
    return _with_compiled_layers(model, method, *args) if is_compiling() else method(model, *args)
