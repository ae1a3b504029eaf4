"""A count of points for each level, against the op with one count and zero weights for the rest."""

import pytest
import torch
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as stock_op

from mmdino.ops import mmcv_kernel, multi_scale_deformable_attention, packed_deformable_attention
from mmdino.ops.layout import WholeLayout, build_layout

SHAPES, POINTS = ((6, 7), (3, 4), (2, 2)), (3, 5, 1)
HEADS, WIDTH, QUERIES = 2, 8, 5


@pytest.fixture(params=["numba", "triton", "reference", "mmcv"])
def kernel(request, monkeypatch):
    if request.param == "triton":
        pytest.importorskip("triton")
    if request.param == "mmcv":  # its CUDA op is stood in for by its own definition

        def apply(value, shapes, starts, locations, weights, step):
            return stock_op(value, shapes, locations, weights)

        monkeypatch.setattr(mmcv_kernel.MultiScaleDeformableAttnFunction, "apply", apply)
    return request.param


def place(kernel):
    return torch.device("cuda" if kernel == "triton" and torch.cuda.is_available() else "cpu")


def by_stock(value, locations, weights):
    wide_locations = torch.zeros(2, QUERIES, HEADS, len(POINTS), max(POINTS), 2)
    wide_weights = torch.zeros(wide_locations.shape[:-1])
    for level, count in enumerate(POINTS):
        own = slice(sum(POINTS[:level]), sum(POINTS[:level]) + count)
        wide_locations[:, :, :, level, :count] = locations[:, :, :, own]
        wide_weights[:, :, :, level, :count] = weights[:, :, :, own]
    return stock_op(value, torch.tensor(SHAPES), wide_locations, wide_weights)


def leaves():
    samples = 2, QUERIES, HEADS, sum(POINTS)
    sizes = (2, 58, HEADS, WIDTH), (*samples, 2), samples
    return [torch.randn(size).requires_grad_() for size in sizes]


def assert_same(found, expected, inputs):
    grad = torch.randn_like(expected)
    results = [(x, *torch.autograd.grad(x, inputs, grad)) for x in (found.cpu(), expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_locations_and_weights(kernel):
    value, locations, weights = inputs = leaves()
    given = (x.to(place(kernel)) for x in (value, locations * 0.4 + 0.5, weights))
    found = multi_scale_deformable_attention(
        next(given), SHAPES, *given, points=POINTS, kernel=kernel
    )
    assert_same(found, by_stock(value, locations * 0.4 + 0.5, weights), inputs)


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("sides", [2, 4])
def test_offsets_from_anchors(kernel, sides, whole):
    value, offsets, logits = inputs = leaves()
    anchors = torch.rand(2, QUERIES, sides)
    counts = torch.tensor(POINTS)
    if sides == 4:
        steps = anchors[:, :, None, None, 2:] / (2 * counts.repeat_interleave(counts)[:, None])
    else:
        steps = 1 / torch.tensor(SHAPES).flip(1).repeat_interleave(counts, 0)
    expected = by_stock(value, anchors[:, :, None, None, :2] + offsets * steps, logits.softmax(3))
    layout = build_layout((SHAPES,) * 2, (QUERIES,) * 2, place(kernel), kernel)
    packed = (x.flatten(0, 1).to(place(kernel)) for x in (*inputs, anchors))
    layout = WholeLayout(2, SHAPES) if whole else layout
    found = packed_deformable_attention(next(packed), layout, *packed, POINTS)
    assert_same(found.view_as(expected), expected, inputs)


@pytest.mark.parametrize(
    ("points", "message"),
    [((4, 5), "3 positive"), ((4, 5, 0), "3 positive"), ((3, 5, 2), r"2, 10, 2\), not")],
)
def test_counts_that_do_not_fit_are_refused(points, message):
    value, locations, weights = leaves()
    with pytest.raises(ValueError, match=message):
        multi_scale_deformable_attention(value, SHAPES, locations, weights, points=points)
