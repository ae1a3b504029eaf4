import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from mmdino.compat.torch_ops import onednn_takes_bfloat16
from mmdino.ops import multi_scale_deformable_attention
from mmdino.utils.fixed_weights import fixed_weights
from tests.support import build, make_batch, scramble, small_dense, small_dino, small_realtime

MODELS = {
    "DINO": lambda: small_dino(type="mmdino.DINO"),
    "DAB-DETR": lambda: small_dense("dab", type="mmdino.DABDETR"),
    "D-FINE": small_realtime,
    "RT-DETR": lambda: small_realtime("rtdetr_r18"),
}
BATCH = {"sizes": [(160, 192), (128, 160)], "counts": (3, 1)}
every_model = pytest.mark.parametrize("name", MODELS)


def error(found, expected):
    return float((found.float() - expected).norm() / expected.norm())


def memory_of(model, precision, store=None):
    """The encoder's tokens, which no top-k has reordered yet, and the head's predictions."""
    seen, encode = [], model.encode
    model.precision = precision
    model.encode = lambda pyramid: seen.append(encode(pyramid)) or seen[0]
    with fixed_weights(store):
        predictions = model(*make_batch(**BATCH), mode="tensor")
    del model.encode
    return seen[0].tokens, predictions


@every_model
def test_activations_are_bfloat16_and_near_float32s_and_predictions_are_float32(name):
    model = scramble(build(MODELS[name]())).eval()
    exact, (tokens, predictions) = memory_of(model, "float32")[0], memory_of(model, "bfloat16")
    assert tokens.dtype == (torch.bfloat16 if model.multi_scale else torch.float32)
    assert 0 < error(tokens, exact) < 0.05
    assert all(part.dtype == torch.float32 and part.isfinite().all() for part in predictions)


@every_model
def test_kept_weights_serve_only_their_own_precision(name):
    model, store = scramble(build(MODELS[name]())).eval(), {}
    for precision in ("bfloat16", "float32", "bfloat16"):
        expected = memory_of(model, precision, {})[0]
        assert torch.equal(memory_of(model, precision, store)[0], expected)


@pytest.mark.skipif(not onednn_takes_bfloat16(), reason="needs a CPU with AVX-512")
def test_convolutions_stay_fused():
    calls = []

    class Watching(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            calls.append((operator.name(), args))
            return operator(*args, **(kwargs or {}))

    with Watching():
        memory_of(scramble(build(MODELS["DINO"]())).eval(), "bfloat16", {})
    fused = [args[0].dtype for name, args in calls if name.startswith("mkldnn::_convolution")]
    assert fused[:16] == [torch.bfloat16] * 16  # the backbone's; the head's are float32


def test_gradients_are_float32_and_near_float32s():
    model, gradients = (
        scramble(build(small_dino(type="mmdino.DINO", query_selection="static"))).train(),
        {},
    )
    for model.precision in ("float32", "bfloat16"):
        model.zero_grad()
        torch.manual_seed(0)
        model.parse_losses(model.loss(*make_batch(**BATCH)))[0].backward()
        trained = [p.grad.flatten() for p in model.parameters() if p.requires_grad]
        assert {gradient.dtype for gradient in trained} == {torch.float32}
        gradients[model.precision] = torch.cat(trained)
    assert 0 < error(gradients["bfloat16"], gradients["float32"]) < 0.2


def test_the_op_reads_bfloat16_exactly_and_rounds_as_torch_does():
    value = (torch.randn(2, 47, 4, 8) * 100).bfloat16()
    value[0, 3, 0, 0], value[1, 5, 1, 2] = torch.nan, torch.inf
    others = ((5, 7), (3, 4)), torch.rand(2, 300, 4, 2, 3, 2), torch.rand(2, 300, 4, 2, 3)
    expected = multi_scale_deformable_attention(value.float(), *others).bfloat16()
    found = multi_scale_deformable_attention(value, *others)
    torch.testing.assert_close(found, expected, rtol=0, atol=0, equal_nan=True)
    assert found.isnan().any() and found.isinf().any()
