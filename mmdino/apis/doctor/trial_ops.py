"""mmcv's common ops on inputs with known answers, with which `mmdino doctor` tries them."""

import torch
from mmcv.ops import deform_conv2d, nms, roi_align
from torch.testing import assert_close


def run_each_op(device: str) -> None:
    """Raises if an op fails or is wrong, in either pass."""
    boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [5, 5, 6, 6]], device=device)
    _, kept = nms(boxes, boxes.new_tensor([0.8, 0.9, 0.7]), 0.5)
    assert_close(kept.tolist(), [1, 2])

    # Both ops are set up to take the mean of the whole image.
    image = torch.arange(4.0, device=device).view(1, 1, 2, 2).requires_grad_()
    quarters = torch.full_like(image, 0.25)
    pooled = roi_align(image, boxes.new_tensor([[0, 0, 0, 2, 2]]), 1)
    convolved = deform_conv2d(image, image.new_zeros(1, 8, 1, 1), quarters)
    for mean in (pooled, convolved):
        assert_close(mean.item(), 1.5)
        assert_close(torch.autograd.grad(mean, image)[0], quarters)
