"""Deformable DETR and Conditional DETR against stock, on shared weights and a padded batch."""

import pytest
import torch

from tests.support import (
    assert_same_detections,
    assert_same_training,
    build,
    small_conditional,
    small_deformable,
    twins,
)

MODELS = {
    "plain": small_deformable,
    "refined": lambda: small_deformable(with_box_refine=True),
    "two stages": lambda: small_deformable(with_box_refine=True, as_two_stage=True),
    "two stages, one head": lambda: small_deformable(as_two_stage=True),
    "conditional": small_conditional,
}
each_model = pytest.mark.parametrize("config", MODELS.values(), ids=MODELS)


@each_model
def test_detections(config, device):
    assert_same_detections(*twins(config()), device)


@each_model
@pytest.mark.parametrize("counts", [(4, 0, 2), (0, 0, 0)])
def test_losses_and_gradients(config, counts, device):
    assert_same_training(*twins(config()), device, counts=counts)


@each_model
def test_parameters_have_stocks_order_and_start_from_its_distributions(config):
    stock, ours = build(config()), build(config(), f"mmdino.{config().type}")
    stock.init_weights()
    ours.init_weights()
    expected, found = (dict(model.named_parameters()) for model in (stock, ours))
    assert list(found) == list(expected)
    for name, wanted in expected.items():
        if (
            not wanted.any()
            or "sampling_offsets" in name
            or wanted.unique().numel() < min(3, wanted.numel())
        ):
            torch.testing.assert_close(found[name], wanted, msg=name)
        elif wanted.numel() > 200:
            assert found[name].std().item() == pytest.approx(wanted.std().item(), rel=0.2), name
