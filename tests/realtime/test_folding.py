"""The fused and split convolutions against the modules called one by one."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn

from mmdino import Detector
from mmdino.models.backbones import HGNetV2, ResNetVd
from mmdino.models.backbones.conv_norm import LearnedAffine
from mmdino.models.backbones.hgnet import SIZES
from mmdino.models.backbones.joining import JoiningConvNorm
from tests.inference.folders import write_folder
from tests.support import build, make_batch, scramble, small_realtime


def with_hooks(model):
    """A copy that takes no fast path, and the list of its convolutions that have run."""
    plain, called = copy.deepcopy(model), []
    for module in plain.modules():
        if isinstance(module, nn.Conv2d):
            module.register_forward_hook(lambda conv, *_: called.append(conv))
    return plain, called


def lively(name, **edits):
    model = scramble(build(small_realtime(name, **edits)))
    for index, affine in enumerate(m for m in model.modules() if isinstance(m, LearnedAffine)):
        affine.scale.data *= -1 if index % 3 == 0 else 1
    return model


def memory_of(model, images):
    seen = []
    with model.encoder.register_forward_hook(lambda *call: seen.append(call[2].tokens)):
        model(images)
    return seen[0]


@pytest.mark.parametrize("name", ["dfine_s", "rtdetr_r18"])
@pytest.mark.parametrize("size", [(96, 128), (75, 90)], ids=str)
@torch.no_grad()
def test_inference_is_that_of_the_plain_modules(name, size, device):
    model, images = lively(name).to(device).eval(), torch.rand(2, 3, *size, device=device)
    plain, called = with_hooks(model)
    expected = memory_of(plain, images)
    assert len(called) == sum(isinstance(module, nn.Conv2d) for module in plain.modules())
    tolerance = 1e-4 * expected.std()
    torch.testing.assert_close(memory_of(model, images), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", ["dfine_s", "rtdetr_r18"])
@pytest.mark.parametrize("norm_eval", [False, True])
def test_gradients_are_those_of_the_plain_modules(name, norm_eval):
    model = lively(name, norm_eval=norm_eval).double().train()
    plain, images = with_hooks(model)[0], torch.rand(2, 3, 64, 96).double()
    for each in (model, plain):
        memory_of(each, images).sin().sum().backward()
    found, expected = (
        {name: p.grad for name, p in each.named_parameters() if p.grad is not None}
        | dict(each.named_buffers())
        for each in (model, plain)
    )
    torch.testing.assert_close(found, expected, rtol=1e-6, atol=1e-6)
    assert (model.neck.convs[0].bn.num_batches_tracked == 0) == norm_eval


@torch.no_grad()
def test_weights_that_are_swapped_behind_torchs_back_are_used():
    """As EMAHook swaps them."""
    model, other = lively("dfine_n").eval(), lively("dfine_n").eval()
    images, _ = make_batch()
    model(images)
    for mine, theirs in zip(model.state_dict().values(), other.state_dict().values(), strict=True):
        mine.data.copy_(theirs)
    torch.testing.assert_close(model(images), other(images))


@pytest.mark.parametrize("arch", SIZES)
def test_hgnet_has_the_tensors_of_timms(arch):
    timm = pytest.importorskip("timm")
    with torch.device("meta"):
        ours, theirs = HGNetV2(arch), timm.create_model(f"hgnetv2_{arch.lower()}")
    shapes = [{name: x.shape for name, x in each.state_dict().items()} for each in (ours, theirs)]
    assert shapes[0] == {name: shape for name, shape in shapes[1].items() if "head." not in name}


@torch.no_grad()
def test_hgnet_gives_timms_maps_where_the_stems_bias_is_not_negative():
    theirs = scramble(pytest.importorskip("timm").create_model("hgnetv2_b0")).eval()
    theirs.stem.stem1.lab.bias.abs_()
    ours, images = HGNetV2("B0", out_indices=[3]).eval(), torch.randn(1, 3, 70, 96)
    ours.load_state_dict(theirs.state_dict(), strict=False)
    torch.testing.assert_close(ours(images)[0], theirs.forward_features(images))


def test_hgnets_frozen_stages_neither_learn_nor_move_their_statistics():
    network = HGNetV2("B0", frozen_stages=1).train()
    network(torch.randn(2, 3, 64, 64))[-1].sum().backward()
    for name, norm in network.named_modules():
        if isinstance(norm, nn.BatchNorm2d):
            is_frozen = name.startswith(("stem", "stages.0"))
            assert (norm.weight.grad is None) == (norm.num_batches_tracked == 0) == is_frozen, name


def test_resnet_vd_starts_from_an_imagenet_file_with_the_authors_names(tmp_path):
    names = {
        "conv1.conv1_2.conv.weight": "stem.3.weight",
        "res_layers.0.blocks.0.short.norm.running_var": "layer1.0.downsample.2.running_var",
        "res_layers.1.blocks.0.short.conv.conv.weight": "layer2.0.downsample.1.weight",
        "res_layers.3.blocks.1.branch2b.norm.bias": "layer4.1.bn2.bias",
    }
    init = {"type": "Pretrained", "checkpoint": str(tmp_path / "imagenet.pth")}
    network = ResNetVd(depth=18, base_channels=8, init_cfg=init)
    stored = {name: torch.rand_like(network.state_dict()[own]) for name, own in names.items()}
    torch.save(stored, tmp_path / "imagenet.pth")
    network.init_weights()
    assert all(torch.equal(network.state_dict()[names[name]], x) for name, x in stored.items())


@pytest.mark.parametrize("name", ["dfine_n", "rtdetr_r18"])
def test_a_detector_prepares_its_weights_once_until_somebody_takes_its_model(name, tmp_path):
    detector = Detector(write_folder(tmp_path, small_realtime(name)), score_thr=0)
    images = [np.random.default_rng(0).integers(0, 256, (n, 120, 3), np.uint8) for n in (90, 150)]
    first = [detector(image).scores for image in images]
    count = len(detector._derived)
    np.testing.assert_array_equal(copy.deepcopy(detector)(images[0]).scores, first[0])
    np.testing.assert_array_equal(detector(images[0]).scores, first[0])
    assert 0 < count == len(detector._derived)

    model = detector.model
    np.testing.assert_allclose([detector(image).scores for image in images], first, atol=1e-5)
    model.neck.convs[0].conv.weight.data.neg_()
    assert not np.allclose(detector(images[0]).scores, first[0], atol=1e-4)


@pytest.mark.parametrize("side", [1, 6])
@torch.no_grad()
def test_joined_maps_may_differ_in_their_memory_layout(side):
    conv = scramble(JoiningConvNorm(24, 16, activation="SiLU")).eval()
    layouts = torch.contiguous_format, torch.channels_last
    for chosen in itertools.product(layouts, repeat=3):
        maps = [torch.randn(2, 8, side, side).contiguous(memory_format=x) for x in chosen]
        expected = nn.functional.silu(conv.bn(conv.conv(torch.cat(maps, 1))))
        torch.testing.assert_close(conv(*maps), expected)
