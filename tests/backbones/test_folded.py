import copy

import pytest
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_hook

from mmdino.models.backbones.folded import run_backbone
from tests.support import assert_same_gradients, build, scramble

SMALL = {"type": "ResNet", "depth": 18, "base_channels": 8, "frozen_stages": 1}
FROZEN = {"norm_cfg": {"type": "BN", "requires_grad": False}}


def norm_calls(network, images):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        maps = run_backbone(network, images)
    return maps, sum(event.name == "aten::batch_norm" for event in profile.events())


@pytest.mark.parametrize(
    ("edits", "folded"),
    [
        (FROZEN, True),
        ({"depth": 50, "style": "caffe", "frozen_stages": -1}, True),
        ({"type": "ResNetV1d", "depth": 50, "stem_channels": 8}, True),
        ({"type": "ResNeXt", "depth": 50, "groups": 2, "base_width": 16}, True),
        ({"type": "mmdino.ResNetDC5", "depth": 50, **FROZEN}, True),
        ({"norm_eval": False}, False),
        ({"with_cp": True, "frozen_stages": -1}, False),
    ],
    ids=str,
)
def test_same_maps_and_gradients_as_the_backbones_own(edits, folded, device):
    stock = scramble(build({**SMALL, **edits})).double()
    stock.train()
    ours, images = copy.deepcopy(stock).to(device), torch.randn(2, 3, 67, 90, dtype=torch.float64)
    (found, calls), expected = norm_calls(ours, images.to(device)), stock(images)
    assert (calls == 0) == folded
    torch.testing.assert_close(found, expected, check_device=False)
    assert [level.requires_grad for level in found] == [level.requires_grad for level in expected]
    for maps in (found, expected):
        sum(level.sin().sum() for level in maps).backward()
    assert_same_gradients(ours, stock, 1e-9)
    with torch.no_grad():  # in float32 and with no graph, the CPU fuses more
        found = run_backbone(ours.float().cpu(), images.float())
        for mine, theirs in zip(found, expected, strict=True):
            assert (mine - theirs).norm() < 1e-4 * theirs.norm()


def test_a_users_hook_still_fires():
    network, seen = build(SMALL), []
    network.eval()
    network.layer3[0].conv1.register_forward_hook(lambda *call: seen.append(call))
    run_backbone(network, torch.randn(1, 3, 32, 32))
    assert len(seen) == 1


@torch.no_grad()
def test_weights_swapped_behind_the_version_counters_are_seen():
    network, other = (scramble(build(SMALL)) for _ in range(2))
    images = torch.randn(1, 3, 32, 32)
    network.eval(), other.eval()
    run_backbone(network, images)
    for mine, theirs in zip(
        network.state_dict().values(), other.state_dict().values(), strict=True
    ):
        mine.data.copy_(theirs)
    torch.testing.assert_close(run_backbone(network, images), other(images), rtol=1e-4, atol=1e-4)


def test_a_narrow_network_trains_in_float32():
    """At this size, oneDNN's own gradient of the first shortcut would crash the process."""
    stock = scramble(build({**SMALL, **FROZEN}))
    stock.train()
    ours, images = copy.deepcopy(stock), torch.randn(2, 3, 216, 288)
    for maps in (run_backbone(ours, images), stock(images)):
        sum(level.square().mean() for level in maps).backward()
    assert_same_gradients(ours, stock)


def reflect(network):
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.padding_mode = "reflect"


def pad_same(network):
    network.layer2[1].conv1 = nn.Conv2d(16, 16, 3, padding="same")


def replacing(path, module):
    owner, _, name = path.rpartition(".")
    return lambda network: setattr(network.get_submodule(owner), name, module)


def identity_shortcut(network):
    network.layer3 = nn.Sequential(copy.deepcopy(network.layer2[1]))
    network.res_layers.pop()


@pytest.mark.parametrize(
    "change",
    [
        reflect,
        pad_same,
        identity_shortcut,
        replacing("maxpool", nn.AvgPool2d(3, 2, 1)),
        replacing("relu", nn.Sequential()),
        replacing("bn1", nn.Sequential()),
        replacing("layer2.1.relu", nn.MaxPool2d(1)),
        replacing("layer2.1.conv1", nn.Sequential(nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1))),
        replacing("layer2.1.downsample", nn.Sequential()),
        replacing("layer2.0.downsample", nn.Conv2d(8, 16, 1, 2)),
        replacing("layer2.0.downsample.1", nn.ReLU()),
        lambda network: network.layer2.append(nn.AvgPool2d(2)),
    ],
)
@torch.no_grad()
def test_an_edited_resnet_gives_its_own_maps(change):
    network, images = build(SMALL), torch.randn(2, 3, 67, 90)
    change(network)
    scramble(network).eval()
    torch.testing.assert_close(run_backbone(network, images), network(images), rtol=1e-3, atol=1e-4)


def test_backward_pre_hooks_and_global_hooks_fire():
    network, images, seen = build(SMALL), torch.randn(1, 3, 32, 32), []
    network.eval()
    with register_module_forward_hook(lambda module, *_: seen.append(module)):
        run_backbone(network, images)
    assert set(seen) == set(network.modules())
    seen.clear()
    network.layer3[0].conv1.register_full_backward_pre_hook(lambda *call: seen.append(call))
    run_backbone(network, images)[-1].sum().backward()
    assert len(seen) == 1


def test_gradients_have_their_weights_strides(device):
    network = build({**SMALL, "depth": 50}).to(device)
    network.eval()
    run_backbone(network, torch.randn(2, 3, 64, 64, device=device))[-1].sum().backward()
    trained = [weight for weight in network.parameters() if weight.grad is not None]
    assert trained and all(weight.grad.stride() == weight.stride() for weight in trained)
