"""Whole steps: where their tensors live, how often they wait, and how they compile."""

import copy
import warnings
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from mmengine.optim import build_optim_wrapper
from torch._subclasses import FakeTensorMode

from mmdino.apis.benchmark import workload
from mmdino.models.layers import stack
from mmdino.utils.runtime import torch_is_at_least
from tests.support import (
    CLASSES,
    assert_same_training,
    build,
    make_batch,
    scramble,
    small_dense,
    small_dino,
    twins,
)

MODELS = {
    "DINO": small_dino,
    "DETR": partial(small_dense, "detr"),
    "DNDETR": partial(small_dense, "dab", dn_cfg={}),
}
needs_2_6 = pytest.mark.skipif(not torch_is_at_least("2.6"), reason="needs torch 2.6")


def make(kind):
    return scramble(build(MODELS[kind](), f"mmdino.{kind}"))


def wrap(model, **wrapper):
    config = {"optimizer": {"type": "mmdino.AdamW", "lr": 1e-4}, "clip_grad": {"max_norm": 0.1}}
    return build_optim_wrapper(model, config | wrapper)


def batch(step):
    sizes = [(130 + 33 * step, 200 - 7 * step), (100, 140 + 19 * step)]
    return workload.make_batch(step, sizes, CLASSES, boxes=2 + step)


def test_feed_forward_in_pieces_is_stocks(monkeypatch):
    monkeypatch.setattr(stack, "PIECE", 48 * 37)
    assert_same_training(*twins(small_dino()))


@needs_2_6
@pytest.mark.parametrize("kind", MODELS)
def test_no_tensor_is_on_the_wrong_device_and_only_the_matcher_reads_one(kind):
    """A meta tensor cannot be read, and a fake one refuses to meet a tensor of the CPU."""
    model, inputs = make(kind).to("meta"), make_batch(device="meta")
    reads = []

    def to_host(tensor):
        reads.append(tensor)
        return mock.Mock(numpy=lambda: np.zeros(tuple(tensor.shape)))

    with FakeTensorMode(allow_non_fake_inputs=True), mock.patch("torch.Tensor.cpu", to_host):
        sum(model.loss(*inputs).values()).backward()
        found = model.eval().predict(*inputs)
    assert len(reads) == 1
    assert found[0].pred_instances.bboxes.device.type == "meta"


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("kind", MODELS)
def test_mixed_precision_learns_with_three_waits_a_step(kind, dtype):
    model = make(kind).cuda()
    wrapper = wrap(model, type="AmpOptimWrapper", dtype=dtype)
    losses = [model.train_step(batch(0), wrapper)["loss"] for _ in range(40)]
    assert np.mean(losses[-5:]) < 0.9 * np.mean(losses[:5])
    data = model.data_preprocessor.cast_data(batch(1))
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with warnings.catch_warnings(record=True) as waits:
            warnings.simplefilter("always")
            model.train_step(data, wrapper)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    places = [f"{w.filename}:{w.lineno}" for w in waits if "synchroniz" in str(w.message)]
    # mmengine's preprocessor uploads its channel order for each image, before the model starts.
    places = [place for place in places if "data_preprocessor.py" not in place]
    assert len(places) == 3, places  # the matcher, the logged losses, the logged gradient norm


@needs_2_6
@pytest.mark.parametrize("kind", ["DINO", "DNDETR"])
def test_compile_changes_no_loss_and_is_not_repeated_for_new_sizes(kind, device):
    graphs, eager = [], make(kind).to(device)
    compiled = copy.deepcopy(eager)

    def backend(graph, inputs):
        graphs.append(graph)
        real = "inductor" if device.type == "cuda" and kind == "DINO" else "aot_eager"
        return torch._dynamo.lookup_backend(real)(graph, inputs)

    torch.compiler.reset()
    with mock.patch("torch.compile", partial(torch.compile, backend=backend)):
        steps = [eager.train_step, torch.compile(compiled.train_step)]
        wrappers, counts = [wrap(eager), wrap(compiled)], []
        for number in range(4):
            losses = []
            for step, wrapper in zip(steps, wrappers, strict=True):
                torch.manual_seed(number)
                losses.append(step(batch(number), wrapper)["loss"].item())
            assert losses[1] == pytest.approx(losses[0], rel=1e-2 if number else 1e-4)
            counts.append(len(graphs))
    assert 2 <= counts[0] == counts[-1] <= 6
