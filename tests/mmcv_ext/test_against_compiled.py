"""The stand-in against a compiled mmcv, both under mmcv's own Python."""

import pytest
import torch
from mmcv import ops
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from mmdet.models.necks import DyHead

from mmdino.compat import mmcv_ext
from tests.mmcv_ext import cases
from tests.mmcv_ext.cases import with_gradients

pytestmark = pytest.mark.skipif(mmcv_ext.is_in_use(), reason="needs a compiled mmcv")


def assert_same(compute):
    expected = compute()
    with cases.on_stand_in():
        torch.testing.assert_close(compute(), expected, rtol=1e-5, atol=1e-5, equal_nan=True)


def test_a_compiled_mmcv_is_left_as_it_is():
    assert ops.batched_nms.__code__.co_name == "batched_nms"
    with pytest.raises(RuntimeError, match="Float"):  # the stand-in would take doubles
        ops.nms(torch.rand(2, 4).double(), torch.rand(2), 0.5)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("threshold", [0, 0.1, 0.3, 0.5, 0.6, 0.7, 1])
def test_nms_keeps_the_same_boxes_in_the_same_order(device, threshold, whole, offset):
    for count in (0, 1, 50, 2000):
        boxes, scores = (tensor.to(device) for tensor in cases.crowd(count, whole))
        assert_same(lambda: ops.nms(boxes, scores, threshold, offset))  # noqa: B023
    assert_same(lambda: ops.nms(boxes, scores, threshold, offset, score_threshold=0.5, max_num=9))


@pytest.mark.parametrize("kind", ["nms", "soft_nms"])
@pytest.mark.parametrize("split_thr", [10, 10000])
def test_nms_by_class(device, kind, split_thr):
    boxes, scores = (tensor.to(device) for tensor in cases.crowd(1000, whole=False))
    labels = torch.randint(80, (1000,), device=device)
    options = {"type": kind, "iou_threshold": 0.3, "split_thr": split_thr}
    assert_same(lambda: ops.batched_nms(boxes * 50, scores, labels, options))


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("method", ["naive", "linear", "gaussian"])
def test_soft_nms(method, whole, offset):
    for count in (0, 1, 300):
        boxes, scores = cases.crowd(count, whole)
        assert_same(lambda: ops.soft_nms(boxes, scores, 0.3, 0.5, 0.05, method, offset))  # noqa: B023


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [-1, 0, 1, 2])
@pytest.mark.parametrize("count", [0, 7])
def test_roi_align(device, count, ratio, aligned):
    features, rois = torch.randn(2, 3, 9, 11, device=device), cases.regions()[:count].to(device)
    layer = ops.RoIAlign((3, 2), 0.5, ratio, aligned=aligned)
    assert_same(lambda: with_gradients(lambda maps: layer(maps, rois), features))


@pytest.mark.parametrize("offsets", cases.OFFSETS)
@pytest.mark.parametrize("name", cases.CONVOLUTIONS)
def test_deformable_convolutions(device, name, offsets):
    tensors, options = cases.convolution(name, offsets)
    features, offset, mask, weight, bias = (tensor.to(device) for tensor in tensors)

    def plain(*inputs):
        return ops.deform_conv2d(*inputs, *options)

    def modulated(features, offset, mask, weight, bias=None):
        return ops.modulated_deform_conv2d(features, offset, mask, weight, bias, *options)

    assert_same(lambda: with_gradients(plain, features, offset, weight))
    assert_same(lambda: with_gradients(lambda alone: plain(features, offset, alone), weight))
    assert_same(lambda: with_gradients(modulated, features, offset, mask, weight))
    assert_same(lambda: with_gradients(modulated, features, offset, mask, weight, bias))


def test_offsets_that_are_not_numbers(device):
    tensors, options = cases.convolution("usual")
    features, offset, mask, weight, bias = (tensor.to(device) for tensor in tensors)
    offset[offset > 2] = torch.nan
    assert_same(lambda: ops.deform_conv2d(features, offset, weight, *options))
    assert_same(lambda: ops.modulated_deform_conv2d(features, offset, mask, weight, bias, *options))


def test_dyhead_whose_offsets_are_of_another_level(device):
    neck = DyHead(32, 32, num_blocks=1, zero_init_offset=False).to(device).double()
    maps = [torch.randn(2, 32, *size, device=device).double() for size in ((7, 10), (4, 5), (2, 3))]

    def joined(*levels):
        return torch.cat([level.flatten() for level in neck(levels)])

    assert_same(lambda: with_gradients(joined, *maps))


@pytest.mark.gpu
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
def test_focal_loss(reduction):
    logits, labels = torch.randn(50, 4).cuda(), torch.randint(5, (50,)).cuda()
    loss = ops.SigmoidFocalLoss(1.5, 0.3, reduction=reduction)
    assert_same(lambda: with_gradients(lambda given: loss(given, labels), logits))


@pytest.mark.gpu
def test_deformable_attention():
    tensors, levels = ([tensor.cuda() for tensor in part] for part in cases.attention())

    def attend(value, locations, weights):
        return MultiScaleDeformableAttnFunction.apply(value, *levels, locations, weights, 64)

    assert_same(lambda: with_gradients(attend, *tensors))
