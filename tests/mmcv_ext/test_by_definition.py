"""mmcv's ops on the stand-in, against their definitions in plain Python and PyTorch."""

import math
from fractions import Fraction
from itertools import product
from unittest import mock

import pytest
import torch
from mmcv import ops
from mmcv.ops import multi_scale_deform_attn as stock
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss, sigmoid_focal_loss
from torch.nn.functional import one_hot
from torch.testing import assert_close

from mmdino.compat.mmcv_ext import vision
from mmdino.ops import as_mmcv
from tests.mmcv_ext import cases
from tests.mmcv_ext.cases import on_lite, with_gradients


@pytest.fixture(autouse=True)
def _on_stand_in():
    with cases.on_stand_in():
        yield


def iou(first, second, offset):
    def area(x1, y1, x2, y2):
        return Fraction(max(x2 - x1 + offset, 0) * max(y2 - y1 + offset, 0))

    shared = area(*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:]))
    return shared and shared / (area(*first) + area(*second) - shared)


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("threshold", ["0", "0.3", "0.5", "0.6"])
def test_nms_keeps_an_iou_at_the_threshold_and_drops_one_above(device, threshold, offset):
    boxes, scores = cases.crowd(120, whole=True)
    boxes[:4] = torch.tensor([[20, 0, 30 - offset, height - offset] for height in (10, 3, 5, 6)])
    scores[:4] = torch.tensor([4, 3, 2, 1])
    corners, kept = boxes.int().tolist(), []
    for index in scores.to(device).argsort(descending=True).tolist():
        if all(iou(corners[index], corners[k], offset) <= Fraction(threshold) for k in kept):
            kept.append(index)
    _, indices = ops.nms(boxes.to(device), scores.to(device), float(threshold), offset)
    assert indices.tolist() == kept


@pytest.mark.parametrize("offset", [0, 1])
@pytest.mark.parametrize("method", ["naive", "linear", "gaussian"])
def test_soft_nms_lowers_the_scores_of_overlapping_boxes(method, offset):
    decay = {
        "naive": lambda overlap: overlap < 0.3,
        "linear": lambda overlap: 1 - overlap * (overlap >= 0.3),
        "gaussian": lambda overlap: math.exp(-(overlap**2) / 0.4),
    }[method]
    boxes, scores = cases.crowd(40, whole=False)
    corners, waiting, kept = boxes.tolist(), dict(enumerate(scores.tolist())), {}
    while waiting:
        best = max(waiting, key=waiting.get)
        kept[best] = waiting.pop(best)
        for index in waiting:
            waiting[index] *= decay(float(iou(corners[best], corners[index], offset)))
        waiting = {index: score for index, score in waiting.items() if score >= 0.05}
    before = scores.clone()
    detections, indices = ops.soft_nms(boxes, scores, 0.3, 0.4, 0.05, method, offset)
    assert indices.tolist() == list(kept) and torch.equal(scores, before)
    assert_close(detections, torch.tensor([[*corners[i], score] for i, score in kept.items()]))


def test_nms_of_no_boxes():
    for function in (ops.nms, ops.soft_nms):
        detections, indices = function(torch.zeros(0, 4), torch.zeros(0), 0.5)
        assert detections.shape == (0, 5) and indices.dtype == torch.long


@on_lite
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("split_thr", [1, 10000])
def test_nms_by_class_does_not_lose_boxes_in_half_precision(device, dtype, split_thr):
    boxes = torch.tensor([[0, 0, 20, 20], [0, 0, 20, 18], [8, 8, 28, 28], [0, 0, 1024, 1024]])
    scores, labels = torch.tensor([0.9, 0.8, 0.7, 0.6]), torch.tensor([79, 79, 79, 0])
    inputs = boxes.to(device, dtype), scores.to(device, dtype), labels.to(device)
    _, kept = ops.batched_nms(*inputs, {"iou_threshold": 0.5, "split_thr": split_thr})
    assert kept.tolist() == [0, 2, 3]


def bin_weights(start, end, bins, ratio, aligned, size):
    """(bins, size): how much of each pixel of one axis is in each bin."""
    start, end = (side * 0.5 - 0.5 * aligned for side in (start, end))
    step = (end - start if aligned else max(end - start, 1)) / bins
    samples, weights = ratio or math.ceil(step), torch.zeros(bins, size)
    for index, sample in product(range(bins), range(samples)):
        position = start + step * (index + (sample + 0.5) / samples)
        if -1 <= position <= size:
            distances = (torch.arange(size) - min(max(position, 0), size - 1)).abs()
            weights[index] += (1 - distances).clamp(min=0) / samples
    return weights


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("ratio", [0, 2])
def test_roi_align_averages_bilinear_samples(device, ratio, aligned):
    def defined(maps):
        return torch.stack(
            [
                bin_weights(y1, y2, 3, ratio, aligned, 9)
                @ maps[int(image)]
                @ bin_weights(x1, x2, 2, ratio, aligned, 11).T
                for image, x1, y1, x2, y2 in cases.regions().tolist()
            ]
        )

    features, rois = torch.randn(2, 3, 9, 11), cases.regions().to(device)
    layer = ops.RoIAlign((3, 2), 0.5, ratio, aligned=aligned)
    served = with_gradients(lambda maps: layer(maps, rois), features.to(device))
    assert_close(served, with_gradients(defined, features), check_device=False)


@pytest.mark.parametrize("x2", [0, math.nan, math.inf])
def test_roi_align_refuses_a_box_with_no_size(x2):
    with pytest.raises(RuntimeError, match="negative or not finite"):
        ops.RoIAlign(2, sampling_ratio=2)(
            torch.rand(1, 1, 4, 4), torch.tensor([[0, 1, 1, x2, 3.0]])
        )


def tent(positions, size):
    """(..., size) bilinear weights. A position at -1 or less has none, and no slope."""
    low, pixels = positions.detach().floor()[..., None], torch.arange(size)
    share = positions[..., None] - low
    return ((pixels == low) * (1 - share) + (pixels == low + 1) * share) * (low + share > -1)


def defined_convolution(features, offset, mask, weight, bias, options):
    stride, padding, dilation, groups, deform_groups = options
    (height, width), samples = mask.shape[2:], []
    offset, mask = (
        offset.unflatten(1, (deform_groups, -1, 2)),
        mask.unflatten(1, (deform_groups, -1)),
    )
    for cell, (i, j) in enumerate(product(*map(range, weight.shape[2:]))):
        y = torch.arange(height)[:, None] * stride[0] - padding[0] + i * dilation[0]
        x = torch.arange(width) * stride[1] - padding[1] + j * dilation[1]
        rows = tent(y + offset[:, :, cell, 0], features.shape[2]) * mask[:, :, cell, ..., None]
        columns = tent(x + offset[:, :, cell, 1], features.shape[3])
        grouped = features.unflatten(1, (deform_groups, -1))
        samples.append(torch.einsum("bgcyx,bghwy,bghwx->bgchw", grouped, rows, columns))
    stacked = torch.stack(samples, dim=3).flatten(1, 3)
    return torch.conv2d(stacked, weight.flatten(1)[..., None, None], bias, groups=groups)


@pytest.mark.parametrize("offsets", cases.OFFSETS)
@pytest.mark.parametrize("name", cases.CONVOLUTIONS)
def test_deformable_convolutions_weigh_shifted_samples(device, name, offsets):
    tensors, options = cases.convolution(name, offsets, torch.float64)
    features, offset, mask, weight, _ = tensors
    served = with_gradients(
        lambda *inputs: ops.modulated_deform_conv2d(*(x.to(device) for x in inputs), *options),
        *tensors,
    )
    defined = with_gradients(lambda *inputs: defined_convolution(*inputs, options), *tensors)
    assert_close(served, defined, check_device=False)

    def plain(*inputs):
        return ops.deform_conv2d(*(x.to(device) for x in inputs), *options).cpu()

    def unmasked(features, offset, weight):
        return defined_convolution(features, offset, torch.ones_like(mask), weight, None, options)

    defined = with_gradients(unmasked, features, offset, weight)
    assert_close(with_gradients(plain, features, offset, weight), defined)
    assert_close(with_gradients(lambda w: plain(features, offset, w), weight)[1], defined[3])


@pytest.mark.parametrize("wild", [math.nan, math.inf, -1e30])
def test_an_offset_of_a_diverged_run_samples_zero(device, wild):
    tensors, options = cases.convolution("usual")
    features, offset, _, weight, _ = (tensor.to(device) for tensor in tensors)

    def served(value):
        inputs = features, offset.masked_fill(offset > 2, value), weight
        return with_gradients(lambda *given: ops.deform_conv2d(*given, *options), *inputs)

    assert_close(served(wild), served(100))


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_offsets_of_a_finer_level_are_read_from_their_start_and_too_few_are_refused(layout):
    (features, offset, mask, weight, bias), options = cases.convolution("usual")
    finer = [
        torch.rand(2, maps.shape[1], 9, 12).to(memory_format=layout) for maps in (offset, mask)
    ]

    def served(offset, mask):
        return ops.modulated_deform_conv2d(features, offset, mask, weight, bias, *options)

    def defined(*maps):
        starts = (x.reshape(2, -1)[:, : x.shape[1] * 30].reshape(2, -1, 5, 6) for x in maps)
        return defined_convolution(features, *starts, weight, bias, options)

    assert_close(with_gradients(served, *finer), with_gradients(defined, *finer))
    with pytest.raises(ValueError, match=r"output of \(5, 6\) .* only \(4, 6\)"):
        served(offset[:, :, 1:], mask[:, :, 1:])


@pytest.mark.parametrize(("gamma", "alpha"), [(2.0, 0.25), (0.0, 0.5), (0.5, 0.9)])
def test_the_focal_loss_is_the_one_that_mmdet_computes_on_a_cpu(device, gamma, alpha):
    logits = torch.randn(30, 4, dtype=torch.float64, device=device) * 4
    labels, weights = torch.arange(30, device=device) % 5, torch.rand(30, device=device)
    options = weights, gamma, alpha, "mean", 7
    targets = one_hot(labels)[:, :4]
    assert_close(
        with_gradients(lambda given: sigmoid_focal_loss(given, labels, *options), logits),
        with_gradients(lambda given: py_sigmoid_focal_loss(given, targets, *options), logits),
    )


def test_the_focal_loss_weighs_a_row_by_its_class_and_stays_finite():
    logits = torch.tensor([[-200.0, 200], [0, 0]])
    loss = ops.SigmoidFocalLoss(2, 0.25, torch.tensor([2.0, 8]), reduction="none")
    values = loss(logits.requires_grad_(), torch.tensor([0, 1]))
    assert_close(values, torch.tensor([[100, 300], [1.5 * math.log(2), 0.5 * math.log(2)]]))
    assert_close(torch.autograd.grad(values.sum(), logits)[0][0], torch.tensor([-0.5, 1.5]))
    with pytest.raises(ValueError, match="none for background"):
        loss(logits, torch.tensor([0, 2]))


@pytest.mark.parametrize("kernel", [None, "reference", "triton"])
def test_mmcvs_attention_function_runs_on_our_op(device, kernel, monkeypatch):
    if kernel == "triton":
        pytest.importorskip("triton", minversion="3.2")
    if kernel:
        monkeypatch.setattr(as_mmcv, "select_kernel", lambda *_: kernel)
    tensors, (shapes, starts) = ([x.to(device) for x in part] for part in cases.attention())

    def served(value, *samples):
        return stock.MultiScaleDeformableAttnFunction.apply(value, shapes, starts, *samples, 64)

    def defined(value, *samples):
        return stock.multi_scale_deformable_attn_pytorch(value, shapes, *samples)

    assert_close(with_gradients(served, *tensors), with_gradients(defined, *tensors))


LAYERS = {
    "deform_conv2d": lambda: ops.DeformConv2dPack(4, 4, 3, padding=1),
    "deform_conv2d modulated": lambda: ops.ModulatedDeformConv2dPack(4, 4, 3, padding=1),
    "roi_align": lambda: lambda maps: ops.roi_align(maps, cases.regions().to(maps.device), 2, 0.5),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_step_runs_one_kernel_each_way(name):
    with mock.patch.object(vision, "run", wraps=vision.run) as run:
        LAYERS[name]()(torch.randn(2, 4, 9, 11, requires_grad=True)).sum().backward()
    kernel = name.split()[0]
    assert [call.args[0] for call in run.call_args_list] == [kernel, f"_{kernel}_backward"]


@pytest.mark.parametrize("name", [*LAYERS, "focal loss"])
def test_under_autocast_an_op_keeps_its_type_and_is_near_float32(device, name):
    def focal_loss(maps):
        labels = torch.arange(72, device=device) % 12
        return ops.sigmoid_focal_loss(maps.view(72, 11), labels, 2, 0.25, None, "none")

    layer = LAYERS.get(name, lambda: focal_loss)()
    if isinstance(layer, torch.nn.Module):
        layer.to(device)
    features = torch.randn(2, 4, 9, 11, device=device).bfloat16()
    exact = with_gradients(layer, features.float())
    with torch.autocast(device.type, torch.bfloat16):
        rounded = with_gradients(layer, features)
    assert {tensor.dtype for tensor in rounded} == {torch.bfloat16}
    assert_close(rounded, exact, check_dtype=False, rtol=0.03, atol=0.03)
