"""RoIAlign. RoIPool is not here, since torchvision rounds its boxes and mmcv does not."""

from torch import Tensor

from mmdino.compat.mmcv_ext import vision
from mmdino.compat.mmcv_ext.refusal import missing_op

AVERAGE = 1
MAX_MODE = "roi_align_forward with pool_mode=max"


def roi_align_forward(
    features: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    """`rois` is (N, 5): the index of an image, and corners."""
    if pool_mode != AVERAGE:
        raise missing_op(MAX_MODE)
    if rois.device.type == "cpu":  # as in mmcv, a GPU is not made to wait for this check
        sizes = rois[:, 3:] - rois[:, 1:3]
        if not sizes.isfinite().all() or (aligned and (sizes < 0).any()):
            raise RuntimeError("RoIAlign got a box whose size is negative or not finite.")
    bins = aligned_height, aligned_width
    output.copy_(
        vision.run("roi_align", features, rois, spatial_scale, *bins, sampling_ratio, aligned)
    )


def roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_features: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    sizes = aligned_height, aligned_width, *grad_features.shape
    options = spatial_scale, *sizes, sampling_ratio, aligned
    grad_features.copy_(vision.run("_roi_align_backward", grad, rois, *options))
