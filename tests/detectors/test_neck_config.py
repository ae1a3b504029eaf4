import pytest
import torch

from mmdino import zoo
from mmdino.models.necks import SimpleFeaturePyramid
from tests.support import build, edited, make_batch, small_dino

SWIN = {"type": "SwinTransformer", "embed_dims": 8, "depths": (1,) * 4, "num_heads": (1,) * 4}
VIT = {"type": "mmdino.DINOv2", "embed_dims": 16, "num_layers": 1, "num_heads": 2}
RESNET = {"type": "ResNet", "depth": 18, "base_channels": 8, "out_indices": (1, 2, 3)}


def with_backbone(backbone, name=zoo.DINO.config, **edits):
    small = {"num_queries": 9, "encoder.num_layers": 1, "decoder.num_layers": 1}
    edits = {key.replace("__", "."): value for key, value in edits.items()}
    config = edited(zoo.load(name).model, small | edits)
    config.backbone = backbone
    model = build(config)
    assert all(loss.isfinite() for loss in model.loss(*make_batch()).values())
    return model


def strides(model):
    return [
        round(448 / level.shape[2]) for level in model.extract_feat(torch.zeros(1, 3, 448, 448))
    ]


@pytest.mark.parametrize(
    ("backbone", "edits", "expected"),
    [
        (SWIN | {"out_indices": (1, 2, 3)}, {}, [8, 16, 32, 64]),
        (SWIN, {}, [4, 8, 16, 32, 64]),
        (RESNET | {"out_indices": (2, 3)}, {}, [16, 32, 64]),
        (RESNET, {"num_feature_levels": 5}, [8, 16, 32, 64, 112]),
        (RESNET, {"neck__num_outs": 5}, [8, 16, 32, 64, 112]),
        (RESNET, {"neck__in_channels": [16, 32, 64]}, [8, 16, 32]),  # as in stock
        (RESNET, {"neck": {"_delete_": True, "type": "FPN", "out_channels": 256}}, [8, 16, 32, 64]),
        (VIT, {}, [7, 14, 28, 56]),
        (VIT, {"num_feature_levels": 5}, [4, 7, 14, 28, 56]),
        (VIT, {"num_feature_levels": 1}, [14]),
    ],
)
def test_the_neck_and_the_levels_follow_the_backbone(backbone, edits, expected):
    model = with_backbone(backbone, **edits)
    assert strides(model) == expected and len(model.level_embed) == len(expected)
    assert isinstance(model.neck, SimpleFeaturePyramid) == (backbone is VIT and len(expected) > 1)


@pytest.mark.parametrize("name", [zoo.DETR.config, zoo.DN_DETR.config])
def test_a_dense_model_reads_the_last_map(name):
    assert strides(with_backbone(SWIN, name)) == [32] and strides(with_backbone(VIT, name)) == [14]


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (
            {"backbone__base_channels": 16},
            r"is \[16, 32, 64\], but the backbone gives \[32, 64, 128\]",
        ),
        ({"num_feature_levels": 5}, "num_feature_levels is 5, model.neck.num_outs is 4"),
        ({"neck__num_outs": 5}, "num_outs is 5, model.encoder.* is 4"),
    ],
)
def test_a_stock_configs_wrong_counts_are_refused_with_both_numbers(edits, message):
    with pytest.raises(ValueError, match=message):
        build(small_dino(**edits), "mmdino.DINO")


def test_fewer_levels_than_maps_are_refused():
    with pytest.raises(ValueError, match="num_feature_levels is 2, but the backbone gives 3 maps"):
        with_backbone(RESNET, num_feature_levels=2)


def test_the_trial_leaves_no_trace():
    backbone = build(edited(small_dino(), {"backbone.norm_eval": False}), "mmdino.DINO").backbone
    assert backbone.layer2.training and not backbone.layer1.training
    assert not backbone.layer2[0].norm1.num_batches_tracked
