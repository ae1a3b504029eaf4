"""Floating-point operations of a forward pass: products, convolutions and attention."""

import math
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from mmcv.ops import MultiScaleDeformableAttention
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from mmdino.compat.torch_ops import cpu_attention_operator
from mmdino.models.layers.deformable_attention import DeformableAttention


def _deformable_convolution(features: Any, weight: Any, *rest: Any, out_shape: Any) -> int:
    """From shapes: the convolution's products, and four cells for each value that it samples."""
    images, _, *sides = out_shape
    sampled = images * math.prod(sides) * features[1] * math.prod(weight[2:])
    return 2 * (math.prod(out_shape) * math.prod(weight[1:]) + 4 * sampled)


def count_flops(model: nn.Module, run: Callable[[], Any]) -> int:
    """A multiplication and an addition are two. Papers often count them as one."""
    sampling = []

    def watch(attention: Any) -> Callable[..., None]:
        def hook(module: nn.Module, inputs: Any, logits: Tensor) -> None:
            # D-FINE's attention has no projections, so its values are as wide as its queries.
            width = getattr(attention.value_proj, "out_features", inputs[0].shape[-1])
            head_width = width // attention.num_heads
            sampling.append(math.prod(logits.shape) * 4 * head_width * 2)  # four cells a point

        return hook

    formulas = {
        # torch counts fused attention on CUDA, but not on the CPU.
        cpu_attention_operator(): lambda q, k, v, *args, **kwargs: sdpa_flop_count(q, k, v),
        getattr(torch.ops.torchvision, "deform_conv2d", None): _deformable_convolution,
    }
    formulas.pop(None, None)  # an operator that this install lacks
    with ExitStack() as stack:
        for module in model.modules():
            if isinstance(module, MultiScaleDeformableAttention | DeformableAttention):
                stack.enter_context(module.attention_weights.register_forward_hook(watch(module)))
        # The counter stumbles over a view of a trained parameter that has no graph.
        for parameter in model.parameters():
            stack.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        counter = FlopCounterMode(display=False, custom_mapping=formulas)
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "TF32 acceleration")  # any use of oneDNN's flags warns
        # Without oneDNN, every convolution is one that the counter knows.
        with counter, torch.backends.mkldnn.flags(enabled=False):
            run()
    return counter.get_total_flops() + sum(sampling)
