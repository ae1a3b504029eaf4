"""What stock builds is built, and a fault in any option is an InputError that names its place."""

import pytest
import torch
from mmdet import models as stock
from mmdet.registry import MODELS
from torch import nn

from mmdino.denoising import CdnQueryGenerator
from mmdino.errors import InputError
from mmdino.models.detectors import DETR, DINO
from mmdino.models.heads import DINOHead
from mmdino.models.matching import HungarianAssigner
from tests.support import build, make_batch, narrow_dino, small_dense, small_dino

VIT = {"_delete_": True, "type": "mmdino.DINOv2", "embed_dims": 16, "num_layers": 1, "num_heads": 2}
COSTS = "train_cfg__assigner__match_costs"


def trains(config, channels=3):
    model, (images, samples) = build(config), make_batch()
    return all(loss.isfinite() for loss in model.loss(images[:, :channels], samples).values())


def test_options_that_stock_overwrites_are_said_to_do_nothing(logged):
    edits = {"bbox_head__train_cfg": {"assigner": None}, "bbox_head__test_cfg": {"max_per_img": 1}}
    config = small_dino(dn_cfg__embed_dims=7, **edits)
    build(config)
    model = build(config, "mmdino.DINO")
    assert len(model.eval().predict(*make_batch())[0].pred_instances) == 20
    warnings = [text.split(" does nothing")[0] for level, text in logged if level == "WARNING"]
    assert warnings == [
        "model.bbox_head.train_cfg",
        "model.bbox_head.test_cfg",
        "model.dn_cfg.embed_dims",
    ]


class WidthsAfterResampling(nn.Module):
    """As in ViTDet's neck, `in_channels` are those of its own layers."""

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.levels = nn.ModuleList(
            nn.Sequential(nn.Conv2d(64, width, 1, 2**level), nn.Conv2d(width, out_channels, 1))
            for level, width in enumerate(in_channels)
        )

    def forward(self, maps):
        return [level(maps[-1]) for level in self.levels]


class NoWidths(WidthsAfterResampling):
    def __init__(self):
        super().__init__([8, 8], 32)


@pytest.mark.parametrize(
    "neck",
    [
        {"type": WidthsAfterResampling, "in_channels": [8, 16, 32], "out_channels": 32},
        {"type": WidthsAfterResampling, "in_channels": [8, 16, 32, 32, 32], "out_channels": 32},
        {"type": NoWidths},
    ],
)
def test_a_neck_may_have_its_own_idea_of_in_channels(neck):
    assert trains(narrow_dino(neck={"_delete_": True, **neck}))


@pytest.mark.parametrize("mean", [[0.5], None])
@pytest.mark.parametrize("timm", [False, True])
def test_a_one_channel_model_derives_its_neck(timm, mean):
    backbone = {"in_channels": 1}
    if timm:
        pytest.importorskip("timm")
        backbone = {"_delete_": True, "type": "mmdino.TimmBackbone", "model_name": "resnet10t"}
        backbone["in_chans"] = 1
    preprocessor = {"mean": mean, "std": mean, "bgr_to_rgb": False}
    assert trains(narrow_dino(backbone=backbone, data_preprocessor=preprocessor), channels=1)


def test_an_image_that_was_not_resized_has_a_scale_of_one():
    model, (images, samples) = build(narrow_dino()).eval(), make_batch()
    expected = model.predict(images, samples, rescale=False)[0].pred_instances.bboxes
    for sample in samples:
        del sample.scale_factor
    assert torch.equal(model.predict(images, samples)[0].pred_instances.bboxes, expected)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"backbone": None}, r"model\.backbone must be a dict with a type"),
        ({"backbone__type": "Resnett"}, "not registered. Did you mean 'ResNet'"),
        ({"backbone__type": "mmdino.ResNet"}, "write 'ResNet'"),
        ({"backbone__dept": 18}, r"model\.backbone.*'dept'"),
        ({"backbone__depth": 19}, r"model\.backbone.*invalid depth 19"),
        ({"backbone__frozen_stages": "1"}, "frozen_stages is '1', but must be a number"),
        ({"backbone__out_indices": (1, 7)}, r"model\.backbone\. AssertionError: line \d+"),
        ({"backbone": {"type": "mmdino.ResNetDC5", "dept": 1}}, r"model\.backbone.*'dept'"),
        ({"backbone": {"type": "mmdino.ResNetDC5", "strides": ()}}, "no option 'strides'"),
        ({"backbone": VIT | {"layers": 2}}, r"model\.backbone.*'layers'"),
        ({"backbone": VIT | {"num_heads": 3}}, "a divisor of embed_dims, 16"),
        ({"backbone": VIT | {"patch_size": 0}}, "patch_size is 0"),
        ({"backbone__init_cfg": {"_delete_": True, "type": "Pretraind"}}, "init_cfg.*Pretraind"),
        ({"neck__kernel": 1}, r"model\.neck.*'kernel'"),
        ({"neck__type": "Mapper"}, "Did you mean 'ChannelMapper'"),
        ({"neck__in_channels": [16, 32]}, r"is \[16, 32\], but the backbone gives \[16, 32, 64\]"),
        ({"neck": "FPN"}, r"model\.neck must be a dict with a type"),
        ({"data_preprocessor__means": 0}, r"model\.data_preprocessor.*'means'"),
        ({"encoder__layer_cfg__ffn_cfg__act_cfg": {"type": "Relu"}}, r"ffn_cfg\.act_cfg.*Relu"),
        ({"dn_cfg": True}, "a dict or None"),
        ({"dn_cfg__box_noise": 1}, "Did you mean 'box_noise_scale'"),
        ({"dn_cfg__num_classes": 1}, "no option 'num_classes'"),
        ({"bbox_head": "DINOHead"}, r"model\.bbox_head must be a dict"),
        ({"bbox_head__type": "DinoHead"}, "must be 'DINOHead'"),
        ({"bbox_head__decoder_layers": 2}, "no option 'decoder_layers'"),
        ({"bbox_head__loss_cls": None}, "loss_cls is None, but must be a dict"),
        ({"bbox_head__loss_cls__gama": 2}, r"bbox_head\.loss_cls.*'gama'"),
        ({"bbox_head__loss_cls": {"_delete_": True, "type": "L1Loss"}}, "must be a class loss"),
        ({"bbox_head__loss_bbox__loss_weight": "5"}, "loss_weight is '5', but must be a number"),
        ({"bbox_head__loss_iou__reduction": "avg"}, r"loss_iou\.reduction is 'avg'"),
        ({"train_cfg__assigner__matches": 2}, r"train_cfg\.assigner.*'matches'"),
        ({"train_cfg__assigner": {"_delete_": True}}, r"train_cfg\.assigner.*'match_costs'"),
        ({COSTS: []}, "at least one of match_costs"),
        ({COSTS: ["IoUCost"]}, r"match_costs\.0 must be a dict"),
        ({COSTS: [{"type": "IoUCost", "wieght": 1}]}, r"match_costs\.0.*'wieght'"),
        ({COSTS: [{"type": "IoUCost", "weight": None}]}, "weight is None"),
        ({COSTS: [{"type": "IoUCost", "iou_mode": "gio"}]}, "iou_mode is 'gio'"),
        ({COSTS: [{"type": "BBoxL1Cost", "box_format": "xy"}]}, r"match_costs\.0\. Assertion"),
    ],
    ids=str,
)
def test_a_wrong_option_is_an_input_error(edits, message):
    with pytest.raises(InputError, match=message):
        build(narrow_dino(**edits)).init_weights()


def test_a_bug_in_a_users_module_keeps_its_traceback():
    class Broken(nn.Module):
        def __init__(self):
            raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        build(narrow_dino(backbone={"_delete_": True, "type": Broken}))


def overriding(base, method):
    mixin = type("Mixin", (), {method: lambda self: None})
    return type("Mine", (mixin, base), {})


@pytest.mark.parametrize(
    ("slot", "base", "method", "instead"),
    [
        ("type", DINO, "pre_decoder", "make_queries"),
        ("type", DINO, "forward_encoder", "transform"),
        ("type", DINO, "_init_layers", "__init__"),
        ("bbox_head__type", DINOHead, "loss_by_feat_single", "loss"),
        ("bbox_head__type", DINOHead, "_predict_by_feat_single", "detect"),
        ("bbox_head__type", DINOHead, "_get_targets_single", "loss"),
        ("train_cfg__assigner__type", HungarianAssigner, "assign", "match"),
    ],
)
def test_an_override_that_would_never_run_is_refused(slot, base, method, instead):
    with pytest.raises(InputError, match=f"In place of {method}, override {instead}"):
        build(narrow_dino(**{slot: overriding(base, method)}))


def test_a_dense_model_and_a_generator_refuse_such_overrides():
    with pytest.raises(InputError, match="In place of pre_transformer"):
        build(small_dense("detr", type=overriding(DETR, "pre_transformer")))
    with pytest.raises(InputError, match="In place of generate_dn_bbox_query, override draw"):
        overriding(CdnQueryGenerator, "generate_dn_bbox_query")(3, 8)


def test_an_override_that_we_call_runs():
    class Head(DINOHead):
        def loss(self, outputs, targets):
            return super().loss(outputs, targets) | {"loss_mine": torch.ones(())}

    assert "loss_mine" in build(narrow_dino(bbox_head__type=Head)).loss(*make_batch())


def test_a_head_registered_over_mmdets_is_not_passed_over(monkeypatch):
    monkeypatch.setitem(MODELS.module_dict, "DINOHead", type("Mine", (stock.DINOHead,), {}))
    with pytest.raises(InputError, match="a subclass of mmdino's DINOHead"):
        build(narrow_dino())
