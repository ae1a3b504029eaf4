"""Multi-scale deformable attention. Nothing here knows of mmdet."""

from mmdino.ops.attention import multi_scale_deformable_attention, packed_deformable_attention
from mmdino.ops.layout import Layout
from mmdino.ops.selection import select_kernel

__all__ = [
    "Layout",
    "multi_scale_deformable_attention",
    "packed_deformable_attention",
    "select_kernel",
]
