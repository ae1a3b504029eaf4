"""Our DETR and DAB-DETR against stock mmdet's."""

import pytest
import torch

from tests.support import assert_same_detections, assert_same_training, build, small_dense, twins

CASES = [
    ("detr", {}),
    ("detr", {"bbox_head__num_reg_fcs": 3, "positional_encoding__normalize": False}),
    ("dab", {}),
    ("dab", {"num_patterns": 2, "decoder__query_scale_type": "cond_scalar"}),
    (
        "dab",
        {
            "decoder": {"query_scale_type": "fix_elewise", "with_modulated_hw_attn": False},
            "decoder__layer_cfg__cross_attn_cfg__keep_query_pos": True,
        },
    ),
]


@pytest.mark.parametrize(("kind", "edits"), CASES, ids=str)
def test_same_detections_losses_and_gradients(kind, edits, device):
    stock, ours = twins(small_dense(kind, **edits))
    assert [name for name, _ in ours.named_parameters()] == list(dict(stock.named_parameters()))
    assert_same_detections(stock, ours, device)
    assert_same_training(stock, ours, device)


@pytest.mark.parametrize("kind", ["detr", "dab"])
@pytest.mark.parametrize(
    "batch", [{"sizes": [(96, 128)] * 2, "counts": (3, 40)}, {"counts": (0, 0, 0)}], ids=str
)
def test_same_on_edge_batches(kind, batch):
    stock, ours = twins(small_dense(kind))
    assert_same_detections(stock, ours, **batch)
    assert_same_training(stock, ours, **batch)


@pytest.mark.parametrize("kind", ["detr", "dab"])
def test_initial_weights_are_drawn_like_stocks(kind):
    config = small_dense(kind)
    stock, ours = build(config), build(config, f"mmdino.{config.type}")
    stock.init_weights()
    ours.init_weights()
    for (name, mine), theirs in zip(ours.named_parameters(), stock.parameters(), strict=True):
        if theirs.numel() == 1 or theirs.std() == 0:
            torch.testing.assert_close(mine, theirs, msg=name)
        else:
            assert abs(mine.std() / theirs.std() - 1) < 4 / theirs.numel() ** 0.5, name


def test_dropout_is_as_strong_as_stocks():
    config = small_dense("detr", dropout=0.3)
    images, spreads = torch.randn(1, 3, 96, 96).expand(64, -1, -1, -1), []
    for model in twins(config):
        sample = type("Sample", (), {"img_shape": (96, 96), "batch_input_shape": (96, 96)})
        with torch.no_grad():
            spreads.append(model.train()(images, [sample] * 64, mode="tensor")[0].std(1).mean())
    assert (spreads[0] / spreads[1]).item() == pytest.approx(1, abs=0.05)
