"""Importing this routes mmcv's MultiScaleDeformableAttention through our op, process-wide.

In a config: `custom_imports = dict(imports=["mmdino.fast_attention"])`.
"""

from mmcv.ops import multi_scale_deform_attn as stock
from torch import Tensor

# The second keeps hold of mmcv's own function, which may still be the best that there is.
from mmdino.ops import mmcv_kernel, multi_scale_deformable_attention  # noqa: F401


class _OnGpu:
    @staticmethod
    def apply(
        value: Tensor, shapes: Tensor, starts: Tensor, locations: Tensor, weights: Tensor, step: int
    ) -> Tensor:
        return multi_scale_deformable_attention(value, shapes, locations, weights)


stock.multi_scale_deformable_attn_pytorch = multi_scale_deformable_attention
stock.MultiScaleDeformableAttnFunction = _OnGpu
