"""What the authors' numbers do not cover: other parts, odd batches, and the edges of the losses."""

import pytest
import torch

from mmdino.apis.detect.explanation import trace
from mmdino.errors import InputError
from mmdino.models.layers.distribution import EdgeBins
from mmdino.models.matching.union import union_of
from mmdino.records import Pairs, Targets
from tests.support import build, make_batch, narrow_dino, scramble, small_realtime

RESNET = {"_delete_": True, "type": "ResNet", "depth": 18, "base_channels": 8}
SWIN = {
    "_delete_": True,
    "type": "SwinTransformer",
    "embed_dims": 8,
    "depths": [1] * 4,
    "num_heads": [1] * 4,
    "out_indices": (2, 3),
}
VIT = {"_delete_": True, "type": "mmdino.DINOv2", "embed_dims": 16, "num_layers": 1, "num_heads": 2}
MODELS = {
    "dfine": small_realtime,
    "rtdetr": lambda: small_realtime("rtdetr_r18"),
    "deim": lambda: small_realtime(
        activation="SiLU",
        bbox_head__loss_cls={"_delete_": True, "type": "mmdino.MatchabilityAwareLoss"},
    ),
    "dfine on a swin": lambda: small_realtime(backbone=SWIN),
    "dfine on a plain vit": lambda: small_realtime(
        backbone=VIT,
        neck={"_delete_": True, "type": "ChannelMapper", "out_channels": 32},
        decoder__layer_cfg__cross_attn_cfg__num_points=2,
    ),
    "dfine with a deformable encoder": lambda: small_realtime(
        encoder={"_delete_": True, "type": "DeformableEncoder", "num_layers": 1, "embed_dims": 32}
    ),
    "dfine with one layer and no denoising": lambda: small_realtime(
        decoder__num_layers=1, dn_cfg=None
    ),
    "dino with the hybrid encoder": lambda: narrow_dino(
        encoder={"_delete_": True, "type": "mmdino.HybridEncoder", "embed_dims": 32}
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_every_parameter_is_trained_with_padding_with_no_boxes_and_with_too_many(name, device):
    model = scramble(build(MODELS[name]())).to(device).train()
    for counts in [(4, 0, 2), (0, 0, 0), (50, 1, 0)]:
        model.zero_grad()
        model.parse_losses(model.loss(*make_batch(counts=counts, device=device)))[0].backward()
        # Several processes fail on a parameter that is left out of a step.
        for key, parameter in model.named_parameters():
            assert not parameter.requires_grad or parameter.grad.isfinite().all(), (key, counts)
    with torch.no_grad():
        (first, *_) = model.eval().predict(*make_batch(device=device))
    assert first.pred_instances.bboxes.isfinite().all() and len(first.pred_instances) == 20


def test_boxes_bins_and_losses_stay_in_float32_under_autocast(device):
    model, seen = scramble(build(small_realtime())).to(device).train(), []
    model.bbox_head.register_forward_hook(lambda *call: seen.append(call[2]))
    batch = make_batch(sizes=[(64, 64)] * 2, counts=(2, 1), device=device)
    with torch.autocast(device.type, torch.bfloat16):
        losses = model.loss(*batch)
    model.parse_losses(losses)[0].backward()
    assert {x.dtype for x in (*seen[0].tensors(), *losses.values())} == {torch.float32}
    assert all(loss.isfinite() for loss in losses.values())


def test_the_union_keeps_each_querys_most_frequent_box_and_the_first_of_equals():
    targets = Targets.pad([torch.zeros(3)] * 2, [torch.zeros(3, 4)] * 2, [(9, 9)] * 2)
    # Four outputs match boxes 0 and 1 of the first image, and box 2 of the second.
    queries = torch.tensor([[4, 1, 0], [1, 4, 0], [1, 3, 2], [1, 0, 0]])
    pairs = Pairs(*torch.broadcast_tensors(torch.tensor([0, 0, 1]), queries, torch.arange(3)))
    pairs, weights, size = union_of(pairs, targets, queries=5)
    kept = sorted(torch.stack(pairs, 2)[weights > 0].tolist())
    assert kept == [[0, 0, 1], [0, 1, 0], [0, 3, 1], [0, 4, 0], [1, 0, 2], [1, 2, 2]] and size == 6


def test_the_bins_have_the_published_values_and_give_back_the_box_that_they_were_made_from():
    bins = EdgeBins(32, 4, 0.5)
    assert bins.values[[0, 16, 17, 24, 31, 32]].tolist() == pytest.approx(
        [-4, 0, 0.0760, 0.7967, 2, 4], abs=1e-4
    )
    reference = torch.rand(100, 4) * 0.2 + 0.4
    boxes = reference + torch.randn(100, 4) * 0.05
    logits = bins.shares(boxes, reference).log().flatten(-2)
    torch.testing.assert_close(bins.boxes(logits, reference), boxes)


def test_a_box_with_negative_sides_is_its_centre_in_the_losses_and_the_detections():
    model = build(small_realtime(dn_cfg=None))
    for branch in model.bbox_head.reg_branches[:3]:
        branch[-1].bias.data.view(4, -1)[:, 0] = 50  # every edge lies far inside the opposite one
    images, samples = make_batch(sizes=[(64, 64)], counts=[1])
    losses = model.eval().loss(images, samples)
    assert losses["loss_iou"] >= 2 and losses["loss_fgl"] == 0
    corners = model.predict(images, samples)[0].pred_instances.bboxes
    assert torch.equal(corners[:, :2], corners[:, 2:])


@pytest.mark.parametrize("name", ["dfine", "rtdetr"])
def test_an_explanation_has_the_anchor_each_layers_box_and_the_last_layers_points(name):
    model = scramble(build(MODELS[name]())).eval()
    images, samples = make_batch(sizes=[(96, 96)], counts=[0])
    best = trace(model, images, (96, 96))[0]
    assert best.corners.shape == (4, 4) and best.points.shape == (8 * 12, 3)
    detected = model.predict(images, samples, rescale=False)[0].pred_instances.bboxes[0]
    torch.testing.assert_close(best.corners[-1] * 96, detected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("edits", "said"),
    [
        ({"reg_max": 7}, "model.reg_max is 7, but must be even"),
        ({"activation": "GELU"}, "model.activation is 'GELU'"),
        ({"neck__out_channels": 24}, "Set model.neck.out_channels"),
        ({"backbone": RESNET | {"out_indices": (1, 3)}}, "half the size"),
        ({"backbone__out_indices": (1, 2, 3)}, "one for each of the 3 levels"),
        ({"train_cfg__assigner__early_matches": 2}, "takes the place of early_matches"),
        ({"bbox_head__type": "DINOHead"}, "DFINEHead"),
    ],
)
def test_a_config_that_cannot_work_is_refused_with_its_cause(edits, said):
    with pytest.raises(InputError, match=said):
        build(small_realtime(**edits)).train().loss(*make_batch())
