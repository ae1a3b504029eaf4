"""On the CPU these check which flag each product runs under. Only a GPU shows the rounding."""

import copy
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from mmdino.models.backbones import convolution, tf32
from mmdino.models.backbones.folded import run_backbone
from tests.support import assert_same_gradients, build, scramble

PRODUCTS = (torch.ops.aten.mm, torch.ops.aten.addmm)
RESNET = {"type": "ResNet", "depth": 50, "base_channels": 8, "frozen_stages": 1}


class Flags(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket in PRODUCTS:
            self.seen.append(tf32.products_use_tf32())
        return op(*args, **(kwargs or {}))


@contextmanager
def allowing(convolutions, products):
    torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = convolutions, products
    try:
        yield
    finally:
        torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(convolution, "_is_gpu", lambda x: True)


@pytest.mark.parametrize("products", [False, True])
@pytest.mark.parametrize("convolutions", [False, True])
def test_both_passes_follow_cudnns_flag_and_restore_the_other(convolutions, products, as_on_a_gpu):
    stock, images = scramble(build(RESNET)), torch.randn(2, 3, 40, 50)
    stock.eval()
    ours = copy.deepcopy(stock)
    with allowing(convolutions, products):
        with Flags() as forward:
            loss = run_backbone(ours, images)[-1].square().mean()
        with Flags() as backward:
            loss.backward()
        assert torch.backends.cuda.matmul.allow_tf32 == products
    assert set(forward.seen) == set(backward.seen) == {convolutions}
    stock(images)[-1].square().mean().backward()
    assert_same_gradients(ours, stock)


@pytest.mark.skipif(not hasattr(torch.backends.cudnn, "conv"), reason="needs torch 2.9")
def test_the_flags_of_each_operator_count_too(as_on_a_gpu, monkeypatch):
    conv, matmul = nn.Conv2d(4, 4, 1), torch.backends.cuda.matmul
    with allowing(False, False):
        torch.backends.cudnn.conv.fp32_precision, matmul.fp32_precision = "tf32", "none"
        with Flags() as flags:
            convolution.convolved(torch.randn(1, 4, 2, 2), conv.weight, conv.bias, conv)
        assert flags.seen == [True] and matmul.fp32_precision == "none"


def test_another_thread_convolves_rather_than_set_the_flag(as_on_a_gpu):
    def products():
        with Flags() as flags:
            convolution.convolved(torch.randn(1, 4, 2, 2), conv.weight, conv.bias, conv)
        return flags.seen

    conv = nn.Conv2d(4, 4, 1)
    with allowing(True, False), ThreadPoolExecutor(1) as pool:
        assert (products(), pool.submit(products).result()) == ([True], [])


@pytest.mark.gpu
@pytest.mark.parametrize("convolutions", [False, True])
def test_products_are_rounded_as_convolutions_are(convolutions):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs a GPU with TF32")

    def results(x, weight, bias):
        leaves = [tensor.detach().requires_grad_() for tensor in (x, weight)]
        out = convolution.convolved(*leaves, bias, conv)
        return out, *torch.autograd.grad(out, leaves, x)

    conv = nn.Conv2d(512, 512, 1).cuda()
    inputs = torch.randn(2, 512, 32, 32, device="cuda"), conv.weight, conv.bias
    with allowing(convolutions, not convolutions):
        pairs = zip(results(*inputs), results(*(x.double() for x in inputs)), strict=True)
    for found, exact in pairs:
        assert ((found - exact).norm() > 3e-5 * exact.norm()) == convolutions
