import copy

import pytest
import torch
from mmdet.models import DINO as StockDINO
from mmdet.structures.bbox import HorizontalBoxes

from mmdino.models.detectors import DINO
from mmdino.models.heads import DINOHead
from mmdino.models.matching import HungarianAssigner
from mmdino.utils.runtime import torch_is_at_least
from tests.support import assert_same_gradients, build, make_batch, scramble, small_dino

SWIN = {
    "_delete_": True,
    "type": "SwinTransformer",
    "embed_dims": 8,
    "depths": (1, 1, 1, 1),
    "num_heads": (1, 1, 1, 1),
    "out_indices": (1, 2, 3),
}


def ours(**edits):
    return scramble(build(small_dino(**edits), "mmdino.DINO"))


def backward(model, **batch):
    torch.manual_seed(1)
    losses = model.train().loss(*make_batch(**batch))
    model.parse_losses(losses)[0].backward()
    return losses


def test_nested_names_resolve_to_ours_and_stock_stays_stock():
    config = small_dino()
    before = copy.deepcopy(config)
    model = DINO(**{key: value for key, value in config.items() if key != "type"})
    assert config == before
    assert type(model.bbox_head) is DINOHead
    assert type(model.bbox_head.assigner) is HungarianAssigner
    assert type(build(config)) is StockDINO


@pytest.mark.parametrize("counts", [(4, 0, 2), (0, 0, 0)])
@pytest.mark.parametrize(
    ("edits", "terms"),
    [
        ({}, 21),
        ({"dn_cfg": None}, 12),
        ({"dn_cfg__contrastive": False}, 21),
        ({"dn_cfg": {"box_noise_scale": 0, "label_noise_scale": 0}}, 21),
        ({"query_selection": "static"}, 18),
        ({"query_selection": "selected"}, 21),
        ({"look_forward": "once"}, 21),
        ({"bbox_head__share_pred_layer": True}, 21),
    ],
    ids=str,
)
def test_every_parameter_of_each_ablation_is_trained(edits, terms, counts):
    model = ours(**edits)
    assert len(backward(model, counts=counts)) == terms
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            assert parameter.grad is not None and parameter.grad.isfinite().all(), name
            assert parameter.grad.any() or not any(counts), name


@pytest.mark.parametrize("look_forward", ["once", "twice"])
def test_look_forward_decides_whether_a_box_loss_trains_the_layer_before(look_forward):
    model = ours(look_forward=look_forward)
    model.loss(*make_batch())["d1.loss_bbox"].backward()
    first, second = (branch[-1].weight.grad.any() for branch in model.bbox_head.reg_branches[:2])
    assert second and first == (look_forward == "twice")


def test_shared_heads_are_one_and_refuse_separate_weights():
    shared, separate = ours(bbox_head__share_pred_layer=True), ours()
    branches = shared.bbox_head.reg_branches
    assert branches[0] is branches[2] and branches[0] is not branches[3]
    with pytest.raises(ValueError, match="share_pred_layer"):
        shared.load_state_dict(separate.state_dict())
    separate.load_state_dict(shared.state_dict())
    shared.load_state_dict(separate.state_dict())
    torch.testing.assert_close(backward(shared), backward(separate))


@pytest.mark.parametrize("swin", [False, True])
def test_activation_checkpointing_changes_nothing(swin):
    edits = {"backbone": SWIN} if swin else {}
    plain = ours(**edits)
    saving = ours(**edits, encoder__num_cp=2, decoder__num_cp=3, backbone__with_cp=True)
    saving.load_state_dict(plain.state_dict())
    saving, passes = copy.deepcopy(saving), []  # as EMAHook does
    inner = saving.backbone.stages[1].blocks[0].norm1 if swin else saving.backbone.layer3[0].conv1
    inner.register_forward_hook(lambda *_: passes.append(None))
    torch.testing.assert_close(backward(saving), backward(plain), rtol=1e-4, atol=1e-5)
    assert_same_gradients(saving, plain)
    assert len(passes) == 2


def test_any_width():
    attention, ffn = {"embed_dims": 96, "num_heads": 4}, {"embed_dims": 96}
    layer = {"self_attn_cfg": attention, "ffn_cfg": ffn}
    model = ours(
        neck__out_channels=96,
        encoder__layer_cfg=layer,
        decoder__layer_cfg={**layer, "cross_attn_cfg": attention},
        positional_encoding__num_feats=48,
    )
    assert all(loss > 0 for loss in backward(model).values())


def test_an_image_with_fewer_cells_than_queries():
    model, batch = ours(test_cfg__max_per_img=300), {"sizes": [(9, 70)], "counts": [2]}
    assert all(loss.isfinite() for loss in backward(model, **batch).values())
    assert len(model.eval().predict(*make_batch(**batch))[0].pred_instances) == 28 * 5


@pytest.mark.parametrize("size", [(1, 1), (2, 300), (300, 1)], ids=str)
def test_tiny_and_sliver_images(size):
    model = ours()
    for sizes in ([size], [size, (64, 64)]):
        batch = {"sizes": sizes, "counts": [3] * len(sizes)}
        assert all(loss.isfinite() for loss in backward(model, **batch).values())
        found = model.eval().predict(*make_batch(**batch))[0].pred_instances
        assert len(found) and found.bboxes.isfinite().all()


def test_validation_loss_has_no_denoising_and_takes_box_types():
    model, (images, samples) = ours().eval(), make_batch()
    expected = model.loss(images, samples)
    for sample in samples:
        sample.gt_instances.bboxes = HorizontalBoxes(sample.gt_instances.bboxes)
    assert not any("dn_" in name for name in expected)
    torch.testing.assert_close(model.loss(images, samples), expected)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"num_querys": 5}, "model has no option 'num_querys'. Did you mean 'num_queries'"),
        ({"encoder__layer_cfg__ffn_cfg__drop": 0}, r"encoder\.layer_cfg\.ffn_cfg has no option"),
        ({"bbox_head__colour": 1}, r"model\.bbox_head has no option 'colour'"),
        ({"dn_cfg__group_cfg__groups": 1}, r"dn_cfg\.group_cfg has no option 'groups'"),
        ({"dn_cfg__group_cfg__num_groups": 3}, "None unless dynamic=False"),
        ({"dn_cfg__negative_noise_scale": 0.5}, "a number of 1 or more"),
        ({"test_cfg__min_size": 0}, r"model\.test_cfg has no option 'min_size'"),
        ({"train_cfg__sampler": {}}, r"model\.train_cfg has no option 'sampler'"),
        ({"train_cfg__assigner__type": "MaxIoUAssigner"}, "must be 'HungarianAssigner'"),
        ({"bbox_head__type": "RetinaHead"}, "must be 'DINOHead'"),
        ({"as_two_stage": False}, r"model\.as_two_stage is False, but must be True"),
        ({"query_selection": "best"}, "'mixed' or 'selected' or 'static'"),
        ({"num_queries": "30"}, "a whole number"),
        ({"neck__out_channels": 128}, "encoder is 256 wide"),
        ({"positional_encoding__num_feats": 64}, "128, half the width"),
        ({"bbox_head__num_classes": 2}, "has a box with label [2-4], but .* is 2"),
    ],
    ids=str,
)
def test_bad_options_are_refused_by_name(edits, message):
    with pytest.raises(ValueError, match=message):
        backward(ours(**edits))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_losses_boxes_and_scores_are_float32_under_autocast(device, dtype):
    if (device.type, dtype) == ("cpu", torch.float16) and not torch_is_at_least("2.6"):
        pytest.skip("needs float16 on the CPU")
    model, batch = ours(query_selection="static", dn_cfg=None).to(device), make_batch(device=device)
    exact = model.parse_losses(model.loss(*batch))[0]
    with torch.autocast(device.type, dtype):
        losses = model.loss(*batch)
        found = model.eval().predict(*batch)[0].pred_instances
    assert {t.dtype for t in (*losses.values(), found.bboxes, found.scores)} == {torch.float32}
    total = model.parse_losses(losses)[0]
    if (device.type, dtype) != ("cpu", torch.float16):  # which oneDNN has on few CPUs
        total.backward()
    assert total.item() == pytest.approx(exact.item(), rel=0.02)
