import multiprocessing

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch
from mmcv.utils.ext_loader import check_ops_exist

from mmdino.ops import multi_scale_deformable_attention, packed_deformable_attention
from mmdino.ops.layout import build_layout

SHAPES = ((6, 5), (3, 4), (1, 1))
GPU = pytest.mark.gpu


@pytest.fixture(
    params=[
        ("reference", "cpu"),
        ("numba", "cpu"),
        ("triton", "cpu"),
        pytest.param(("reference", "cuda"), marks=GPU),
        pytest.param(("triton", "cuda"), marks=GPU),
        pytest.param(("mmcv", "cuda"), marks=GPU),
    ],
    ids="-".join,
)
def backend(request):
    kernel, device = request.param
    if kernel == "triton":
        pytest.importorskip("triton", minversion="3.2")
        if device == "cpu" and torch.cuda.is_available():
            pytest.skip("Triton's interpreter runs only where there is no GPU")
    if kernel == "mmcv" and not check_ops_exist():
        pytest.skip("needs compiled mmcv")
    return kernel, torch.device(device)


def make_inputs(images=2, queries=5, heads=2, width=8, points=3, shapes=SHAPES):
    samples = images, queries, heads, len(shapes), points
    value = torch.randn(images, sum(h * w for h, w in shapes), heads, width)
    return value, torch.rand(*samples, 2) * 1.4 - 0.2, torch.rand(samples)


def with_gradients(function, inputs):
    leaves = [tensor.detach().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    grad = torch.linspace(-1, 1, output.numel()).bfloat16().view_as(output).to(output)
    return [t.detach().cpu().double() for t in (output, *torch.autograd.grad(output, leaves, grad))]


def oracle(inputs, shapes=SHAPES):
    return with_gradients(
        lambda v, xy, w: multi_scale_deformable_attn_pytorch(v, shapes, xy, w),
        [tensor.double() for tensor in inputs],
    )


def ours(inputs, backend, shapes=SHAPES):
    return with_gradients(
        lambda v, xy, w: multi_scale_deformable_attention(v, shapes, xy, w, kernel=backend[0]),
        [tensor.to(backend[1]) for tensor in inputs],
    )


def assert_near(found, expected, tolerance=1e-5):
    for mine, theirs in zip(found, expected, strict=True):
        assert mine.shape == theirs.shape
        assert (mine - theirs).abs().max() <= tolerance * max(1, theirs.abs().max())


@pytest.mark.parametrize(
    "sizes",
    [{}, {"images": 3, "queries": 37, "heads": 1, "width": 32, "points": 4}, {"width": 5}],
    ids=str,
)
def test_matches_mmcv(backend, sizes):
    inputs = make_inputs(**sizes)
    assert_near(ours(inputs, backend), oracle(inputs))


@given(
    st.lists(st.tuples(st.integers(1, 7), st.integers(1, 7)), min_size=1, max_size=5),
    st.tuples(*[st.integers(1, 4)] * 3, st.sampled_from([1, 5, 8]), st.integers(1, 5)),
)
def test_any_sizes_on_the_cpu(shapes, sizes):
    inputs = make_inputs(*sizes, shapes)
    assert_near(ours(inputs, (None, "cpu"), shapes), oracle(inputs, shapes))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 1e-3), (torch.bfloat16, 8e-3)])
def test_half_precision_rounds_only_its_results(backend, dtype, tolerance):
    # A map this wide would show coordinates that were rounded to half precision.
    shapes = ((3, 300),)
    value, locations, weights = make_inputs(shapes=shapes)
    inputs = value.to(dtype), locations, weights.to(dtype)
    assert_near(ours(inputs, backend, shapes), oracle(inputs, shapes), tolerance)


def test_strided_inputs(backend):
    inputs = [tensor.mT.contiguous().mT for tensor in make_inputs()]
    assert_near(ours(inputs, backend), oracle(inputs))


def test_wild_locations_sample_zero(backend):
    value, locations, weights = make_inputs()
    wild = torch.tensor([torch.nan, torch.inf, -torch.inf, 3e38, -3e38, 2.0**31, -(2.0**33), 7e5])
    tame = locations.clone()
    locations.view(-1)[: 24 * 3 : 3] = wild.repeat(3)
    tame.view(-1)[: 24 * 3 : 3] = 9.0
    assert_near(ours((value, locations, weights), backend), oracle((value, tame, weights)))


@pytest.mark.parametrize("empty", ["images", "queries", "points"])
def test_empty_inputs(empty):
    inputs = make_inputs(**{empty: 0})
    output, grad_value, *_ = ours(inputs, (None, "cpu"))
    assert output.shape == (*inputs[1].shape[:2], 16)
    assert not output.any() and not grad_value.any()


def test_float64_gradients(device):
    inputs = [t.double().to(device).requires_grad_() for t in make_inputs(queries=2, width=5)]
    assert torch.autograd.gradcheck(
        lambda v, xy, w: multi_scale_deformable_attention(v, torch.tensor(SHAPES), xy, w),
        inputs,
        nondet_tol=1e-12,
    )


@pytest.mark.parametrize("trained_anchors", [False, True])
@pytest.mark.parametrize("anchor_size", [2, 4])
def test_packed_images_equal_each_alone(backend, anchor_size, trained_anchors):
    shapes, counts, points = (SHAPES, ((4, 7), (2, 3), (2, 1))), (5, 3), 3
    tokens = [sum(h * w for h, w in image) for image in shapes]
    anchors = torch.rand(8, anchor_size)
    inputs = [torch.randn(sum(tokens), 2, 8), torch.randn(8, 2, 3, points, 2) * 2]
    inputs += [torch.randn(8, 2, 3, points) * 3] + [anchors] * trained_anchors

    def each_alone(value, offsets, logits, anchors=anchors):
        outputs = []
        parts = (t.split(counts) for t in (offsets, logits, anchors[:, None, None, None]))
        for image, v, xy, w, a in zip(shapes, value.split(tokens), *parts, strict=True):
            cell = 1 / torch.tensor(image, dtype=torch.float64).flip(1)[:, None]
            xy = a[..., :2] + xy * (cell if anchor_size == 2 else a[..., 2:] / points / 2)
            w = w.flatten(2).softmax(2).view_as(w)
            outputs.append(multi_scale_deformable_attn_pytorch(v[None], image, xy[None], w[None]))
        return torch.cat(outputs, 1)[0]

    kernel, device = backend
    layout = build_layout(shapes, counts, device, kernel)
    found = with_gradients(
        lambda v, xy, w, a=anchors: packed_deformable_attention(v, layout, xy, w, a.to(device)),
        [tensor.to(device) for tensor in inputs],
    )
    assert_near(found, with_gradients(each_alone, [tensor.double() for tensor in inputs]))


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_results_do_not_depend_on_threads(threads):
    inputs, results = make_inputs(queries=3000, heads=4), []
    for count in (1, 3):
        threads(count)
        results.append(ours(inputs, ("numba", "cpu")))
    assert_near(*results, tolerance=0)
    assert_near(results[1], oracle(inputs), 1e-4)


@pytest.mark.filterwarnings("ignore:This process")
def test_survives_a_fork(threads):
    threads(2)
    value, locations, weights = make_inputs(queries=3000, heads=4)
    expected = multi_scale_deformable_attention(value, SHAPES, locations, weights).numpy()

    def in_child():
        found = multi_scale_deformable_attention(value, SHAPES, locations, weights).numpy()
        assert (found == expected).all()

    child = multiprocessing.get_context("fork").Process(target=in_child, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_training_after_inference_mode():
    shapes = ((9, 2),)
    inputs = make_inputs(shapes=shapes)
    with torch.inference_mode():
        multi_scale_deformable_attention(inputs[0], shapes, *inputs[1:])
    assert_near(ours(inputs, (None, "cpu"), shapes), oracle(inputs, shapes))


@pytest.mark.parametrize(
    ("argument", "change", "message"),
    [
        (0, lambda value: value[:, 1:], "value has 42 tokens, but spatial_shapes .* hold 43"),
        (0, lambda value: value[0], r"value must be \(images, tokens"),
        (0, lambda value: value.long(), "value must be floating point"),
        (1, lambda shapes: [(-6, -5), *shapes[1:]], "pairs of positive integers"),
        (1, lambda shapes: [6, 5], "pairs of positive integers"),
        (2, lambda xy: xy[:1], r"sampling_locations must be \(2, queries, 2, 3, points, 2\)"),
        (2, lambda xy: xy[:, :, :, :2], "sampling_locations must be"),
        (2, lambda xy: xy.to("meta"), "sampling_locations is on meta"),
        (3, lambda weights: weights[..., :2], r"attention_weights must be \(2, 5, 2, 3, 3\)"),
    ],
)
def test_mismatches_are_named(argument, change, message):
    value, locations, weights = make_inputs()
    arguments = [value, SHAPES, locations, weights]
    arguments[argument] = change(arguments[argument])
    with pytest.raises((ValueError, TypeError), match=message):
        multi_scale_deformable_attention(*arguments)
