"""The op under torch's tracers and second derivatives, and with nowhere to keep its code."""

import pytest
import torch
from mmcv.ops.multi_scale_deform_attn import multi_scale_deformable_attn_pytorch as oracle
from numba.core import caching
from torch._subclasses import FakeTensorMode

from mmdino.models.losses.focal import FocalLoss
from mmdino.ops import multi_scale_deformable_attention as attend
from mmdino.ops import numba_kernel, selection
from mmdino.utils.runtime import torch_is_at_least
from tests.ops.test_attention import SHAPES, assert_near, make_inputs, with_gradients

needs_2_6 = pytest.mark.skipif(not torch_is_at_least("2.6"), reason="needs torch 2.6")


class Op(torch.nn.Module):
    def __init__(self, shapes, function=attend, **options):
        super().__init__()
        self.shapes, self.function, self.options = shapes, function, options

    def forward(self, value, locations, weights):
        return self.function(value, self.shapes, locations, weights, **self.options)


def assert_right(function, inputs, shapes):
    assert_near(with_gradients(function, inputs), with_gradients(Op(shapes, oracle), inputs))


@needs_2_6
@pytest.mark.parametrize("strict", [False, True])
def test_an_export_is_right_and_leaves_the_op_right(strict):
    shapes = ((7, 3 + strict),)
    inputs = make_inputs(shapes=shapes)
    exported = torch.export.export(Op(shapes), inputs, strict=strict)
    assert "mmdino" not in {getattr(n.target, "namespace", "") for n in exported.graph.nodes}
    for function in (exported.module(), Op(shapes), Op(shapes, kernel="reference")):
        assert_right(function, inputs, shapes)


@needs_2_6
def test_fake_tensors_stay_out_of_the_caches():
    shapes = ((11, 3),)
    with FakeTensorMode():
        assert Op(shapes, kernel="numba")(*make_inputs(shapes=shapes)).shape == (2, 5, 16)
    assert_right(Op(shapes), make_inputs(shapes=shapes), shapes)


@needs_2_6
@pytest.mark.parametrize(
    ("form", "kernel"), [(tuple, None), (torch.tensor, None), (tuple, "reference")]
)
def test_the_op_compiles_as_one_graph_for_any_batch(form, kernel):
    torch.compiler.reset()
    selection._select.cache_clear()
    compiled = torch.compile(Op(form(SHAPES), kernel=kernel), fullgraph=True, backend="aot_eager")
    for sizes in ({}, {"images": 3, "queries": 7}):
        assert_right(compiled, make_inputs(**sizes), SHAPES)


@needs_2_6
def test_a_compiled_graph_still_checks_its_shapes():
    torch.compiler.reset()
    compiled, (value, *rest) = torch.compile(attend, fullgraph=True, backend="eager"), make_inputs()
    compiled(value, torch.tensor(SHAPES), *rest)
    with pytest.raises(ValueError, match="value has 43 tokens"):
        compiled(value, torch.tensor(SHAPES) * 2, *rest)


@pytest.mark.parametrize("differentiate", [torch.autograd.backward, torch.autograd.grad])
def test_a_gradient_penalty_is_refused_rather_than_dropped(differentiate):
    value, locations, weights = (x.requires_grad_() for x in make_inputs())
    output = attend(value, SHAPES, locations, weights)
    (slopes,) = torch.autograd.grad(output.sum(), locations, create_graph=True)
    (expected,) = torch.autograd.grad(oracle(value, SHAPES, locations, weights).sum(), locations)
    torch.testing.assert_close(slopes, expected, rtol=1e-4, atol=1e-4)
    with pytest.raises(RuntimeError, match="no second derivative"):
        differentiate(output.sum() + slopes.square().sum(), inputs=[value])


def test_the_focal_loss_refuses_a_gradient_penalty():
    logits = torch.randn(1, 1, 3, 2, requires_grad=True)
    loss = FocalLoss.apply(logits, torch.tensor([[1]]), None, 2.0, 0.25, 0.75).sum()
    (slopes,) = torch.autograd.grad(loss, logits, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        torch.autograd.grad(loss + slopes.square().sum(), logits)


def test_a_kernel_compiles_where_no_folder_is_writable(monkeypatch):
    def refuse(locator):
        raise PermissionError("read-only")

    def double(x):
        return 2 * x

    monkeypatch.setattr(caching._CacheLocator, "ensure_cache_path", refuse)
    with pytest.raises(RuntimeError, match="cannot cache function"):
        numba_kernel.njit(double, cache=True)
    assert numba_kernel.kernel(double)(4) == 8
