"""Our backbones against the libraries that published their weights."""

import pytest
import torch

from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.checkpoints.sources import fetch
from mmdino.models.backbones import DINOv2, TimmBackbone
from mmdino.models.backbones.timm_backbone import IMAGENET_MEAN, IMAGENET_STD


@pytest.fixture(scope="module")
def dinov2():
    try:
        state = read_checkpoint(fetch("hf://facebook/dinov2-small"))
    except OSError as error:
        pytest.skip(f"needs the hub: {error}")
    model = DINOv2()
    model.load_state_dict(state, strict=True)
    return model


@torch.no_grad()
def test_dinov2_is_transformers(dinov2):
    theirs = pytest.importorskip("transformers").AutoModel.from_pretrained("facebook/dinov2-small")
    images = torch.randn(2, 3, 70, 112)
    expected = theirs(images).last_hidden_state[:, 1:]
    torch.testing.assert_close(dinov2(images)[0].flatten(2).mT, expected, rtol=1e-3, atol=1e-3)


@torch.no_grad()
def test_dinov2_keeps_the_last_pixels(dinov2):
    images = torch.zeros(2, 3, 29, 43)
    images[1, :, -1, -1] = 5
    (maps,) = dinov2(images)
    assert maps.shape == (2, 384, 3, 4) and not torch.allclose(*maps, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("vit_tiny_patch16_224.augreg_in21k", {"dynamic_img_size": True}),  # its mean is 0.5
        ("swin_tiny_patch4_window7_224", {}),  # its channels are last
    ],
)
@torch.no_grad()
def test_a_timm_network_gets_its_own_normalisation_and_gives_channels_first(name, options):
    pytest.importorskip("timm")
    backbone, pixels = (
        TimmBackbone(name, pretrained=False, **options).eval(),
        torch.rand(1, 3, 224, 224),
    )

    def normalised(mean, std):
        return (pixels - torch.tensor(mean).view(3, 1, 1)) / torch.tensor(std).view(3, 1, 1)

    own = backbone.network.pretrained_cfg
    expected = backbone.network(normalised(own["mean"], own["std"]))[-1]
    maps = backbone(normalised(IMAGENET_MEAN, IMAGENET_STD))
    assert [level.shape[1] for level in maps] == backbone.network.feature_info.channels()
    assert maps[-1].norm().item() == pytest.approx(expected.norm().item(), rel=1e-4)


def test_timm_weights_arrive_when_training_starts():
    pytest.importorskip("timm")
    backbone = TimmBackbone("resnet18.a1_in1k")
    expected = read_checkpoint(fetch("hf://timm/resnet18.a1_in1k"))["conv1.weight"]
    assert not torch.equal(backbone.network.conv1.weight, expected)
    backbone.init_weights()
    assert torch.equal(backbone.network.conv1.weight, expected)
    assert not backbone.train().network.bn1.training
