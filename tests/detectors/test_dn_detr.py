"""DN-DETR's options. The authors' numbers are in tests/conversion/test_golden.py."""

import pytest
import torch

from mmdino.denoising import DnQueryGenerator
from tests.support import (
    assert_same_detections,
    build,
    make_batch,
    scramble,
    small_dense,
    small_dino,
)


def dense(**edits):
    return scramble(build(small_dense("dab", **{"dn_cfg": {}, **edits}), "mmdino.DNDETR"))


def deformable(**edits):
    config = small_dino(as_two_stage=False)
    config.dn_cfg = edits.get("dn_cfg", {})
    return scramble(build(config, "mmdino.DNDeformableDETR"))


@pytest.mark.parametrize("counts", [(4, 0, 2), (0, 0, 0)])
@pytest.mark.parametrize(
    ("make", "edits"),
    [
        (dense, {}),
        (dense, {"num_patterns": 3, "look_forward": "once"}),
        (dense, {"dn_cfg": {"contrastive": True, "group_cfg": {"dynamic": True}}}),
        (deformable, {}),
        (deformable, {"dn_cfg": None}),
    ],
)
def test_every_parameter_gets_a_gradient(make, edits, counts, device):
    model = make(**edits).to(device)
    losses = model.loss(*make_batch(counts=counts, device=device))
    assert len(losses) == (9 if model.dn_query_generator is None else 18)
    model.parse_losses(losses)[0].backward()
    for name, parameter in model.named_parameters():
        assert not parameter.requires_grad or parameter.grad.isfinite().all(), name


def test_patterns_start_from_the_unknown_class():
    ours, stock = dense(num_patterns=2), build(small_dense("dab", num_patterns=2))
    state = ours.state_dict()
    unknown = state.pop("dn_query_generator.label_embedding.weight")[-1]
    state["patterns.weight"] = state["patterns.weight"] + torch.cat([unknown, torch.zeros(1)])
    stock.load_state_dict(state)
    assert_same_detections(stock, ours)


@pytest.mark.parametrize("make", [dense, deformable])
@pytest.mark.parametrize("masked", [True, False])
def test_matching_queries_see_the_truth_only_without_the_mask(make, masked):
    model, (images, samples) = make(dn_cfg={"attention_mask": masked}), make_batch()
    trained, alone = model.train().loss(images, samples), model.eval().loss(images, samples)
    assert torch.allclose(trained["loss_cls"], alone["loss_cls"], rtol=1e-5) == masked


def test_centre_and_size_noise_are_separate():
    generator = DnQueryGenerator(3, 8, center_noise_scale=0.2, size_noise_scale=0.6)
    _, amounts = generator.draw(torch.zeros(1, 5000, 1, 1, dtype=torch.long))
    boxes = generator.disturb(torch.tensor([0.3, 0.4, 0.7, 0.6]), amounts).view(-1, 4)
    assert boxes.amin(0).tolist() == pytest.approx([0.46, 0.48, 0.16, 0.08], abs=1e-3)
    assert boxes.amax(0).tolist() == pytest.approx([0.54, 0.52, 0.64, 0.32], abs=1e-3)


def test_a_dn_checkpoint_is_refused_by_a_model_without_its_label_table():
    with pytest.raises(ValueError, match="dn_cfg is None"):
        dense(dn_cfg=None).load_state_dict(dense().state_dict(), strict=False)


def test_dc5_has_torchvisions_dilations():
    backbone = build({"type": "mmdino.ResNetDC5", "depth": 50, "base_channels": 4})
    assert [block.conv2.dilation[0] for block in backbone.layer4] == [1, 2, 2]
    assert backbone(torch.randn(1, 3, 64, 96))[-1].shape[2:] == (4, 6)


@pytest.mark.parametrize(("focus", "least", "most"), [(30, 0, 0.1), (0, 0.2, 1)])
def test_initial_focus_points_untrained_attention_at_the_anchors(focus, least, most, monkeypatch):
    code = {"temperature": 10000, "offset": -0.5}
    config = small_dense("dab", decoder__initial_focus=focus, positional_encoding=code)
    model, calls = build(config, "mmdino.DNDETR").eval(), []
    attention = torch.nn.functional.scaled_dot_product_attention
    monkeypatch.setattr(
        "torch.nn.functional.scaled_dot_product_attention",
        lambda *arguments: calls.append(arguments) or attention(*arguments),
    )
    model(torch.zeros(1, 3, 512, 512))
    query, key, *_ = calls[-1]
    best = (query @ key.mT)[0].mean(0).argmax(1)
    looked_at = (torch.stack([best % 16, best // 16], 1) + 0.5) / 16
    assert least < (looked_at - model.query_embedding.weight[:, :2].sigmoid()).abs().mean() < most
