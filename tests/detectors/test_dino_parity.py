"""Our DINO against stock mmdet's, on a padded batch with an empty image."""

import pytest
import torch

from tests.support import (
    assert_same_detections,
    assert_same_training,
    build,
    make_batch,
    scramble,
    small_dino,
    twins,
)

FIVE_SCALES = {
    "num_feature_levels": 5,
    "backbone__out_indices": (0, 1, 2, 3),
    "neck__in_channels": [8, 16, 32, 64],
    "neck__num_outs": 5,
    "encoder__layer_cfg__self_attn_cfg__num_levels": 5,
    "decoder__layer_cfg__cross_attn_cfg__num_levels": 5,
}
UNUSUAL = {
    "backbone__frozen_stages": -1,
    "positional_encoding": {"offset": -0.5, "temperature": 10000},
    "encoder__layer_cfg__self_attn_cfg": {"num_heads": 4, "num_points": 3, "value_proj_ratio": 0.5},
    "decoder__layer_cfg__ffn_cfg": {"num_fcs": 3, "act_cfg": {"type": "GELU"}},
    "bbox_head": {"num_reg_fcs": 1, "loss_cls": {"loss_weight": 2.0}},
    "dn_cfg": {"box_noise_scale": 0.4, "group_cfg": {"dynamic": False, "num_groups": 2}},
}
SCALED_FFN = {
    "encoder__layer_cfg__ffn_cfg": {"layer_scale_init_value": 0.5},
    "decoder__layer_cfg__ffn_cfg": {
        "add_identity": False,
        "dropout_layer": {"type": "Dropout", "drop_prob": 0.0},
    },
}


@pytest.mark.parametrize(
    "edits", [{}, FIVE_SCALES, UNUSUAL, SCALED_FFN], ids=["4scale", "5scale", "unusual", "ffn"]
)
def test_same_detections_losses_and_gradients(edits, device):
    stock, ours = twins(small_dino(**edits))
    assert_same_detections(stock, ours, device)
    assert_same_training(stock, ours, device)


@pytest.mark.parametrize(
    "batch",
    [
        {"sizes": [(96, 128)] * 2, "counts": (3, 1)},
        {"counts": (0, 0, 0)},
        {"counts": (40, 3, 30)},
        {"sizes": [(140, 150), (20, 30)], "counts": (2, 1)},
    ],
    ids=["unpadded", "no boxes", "more boxes than queries", "padding is selected"],
)
def test_same_on_edge_batches(batch):
    stock, ours = twins(small_dino())
    assert_same_detections(stock, ours, **batch)
    assert_same_training(stock, ours, **batch)


def test_same_outputs_in_every_layer():
    stock, ours = twins(small_dino(positional_encoding__normalize=False))
    with torch.no_grad():
        found, expected = (model.eval()(*make_batch(), mode="tensor") for model in (ours, stock))
    torch.testing.assert_close(tuple(found), expected, rtol=0, atol=1e-4)


def test_state_dicts_load_both_ways_and_optimisers_see_the_same_order():
    stock, ours = build(small_dino()), scramble(build(small_dino(), "mmdino.DINO"))
    stock.load_state_dict(ours.state_dict(), strict=True)
    mine, theirs = ([(n, p.requires_grad) for n, p in m.named_parameters()] for m in (ours, stock))
    assert mine == theirs


def test_initial_weights_are_drawn_like_stocks():
    stock, ours = build(small_dino()), build(small_dino(), "mmdino.DINO")
    stock.init_weights()
    ours.init_weights()
    for (name, mine), theirs in zip(ours.named_parameters(), stock.parameters(), strict=True):
        if "sampling_offsets" in name or theirs.std() == 0:
            torch.testing.assert_close(mine, theirs, msg=name)
        else:
            noise = 4 / theirs.numel() ** 0.5
            assert abs(mine.std() / theirs.std() - 1) < noise, name
