import pytest
import torch
from torch.utils.checkpoint import checkpoint

from mmdino.models.layers import FeedForward
from mmdino.models.layers.dropout import dropout

SHAPE = (999, 1001)


@pytest.mark.parametrize("probability", [0.001, 0.1, 0.5, 0.9])
def test_values_are_dropped_independently_and_the_rest_scaled(probability):
    x = torch.ones(SHAPE, requires_grad=True)
    first, second = (dropout(x, probability, True) for _ in range(2))
    assert first.unique().tolist() == pytest.approx([0, 1 / (1 - probability)])
    lost, lost_again = first == 0, second == 0
    assert lost.float().mean() == pytest.approx(probability, abs=2e-3)
    for both in (lost & lost_again, lost[:, 1:] & lost[:, :-1]):
        assert both.float().mean() == pytest.approx(probability**2, abs=2e-3)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)


def test_a_recomputed_layer_draws_the_same_mask():
    x = torch.ones(SHAPE, requires_grad=True)
    dropped = checkpoint(dropout, x, 0.5, True, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(dropped.sum(), x)[0], dropped)


def test_nothing_is_dropped_in_evaluation():
    x = torch.rand(SHAPE)
    assert torch.equal(dropout(x, 0.5, False), x)


def test_the_fused_hidden_layer_equals_the_modules_one_by_one():
    ffn, x = FeedForward(64, 128, ffn_drop=0.3), torch.randn(2, 600, 64, requires_grad=True)
    results = []
    for run in (ffn, ffn.layers):
        torch.manual_seed(1)
        output = run(x)
        results.append(
            [output, *torch.autograd.grad(output.square().mean(), [x, *ffn.parameters()])]
        )
    torch.testing.assert_close(*results)
    assert not torch.allclose(results[0][0], ffn.eval()(x), atol=0.1)
