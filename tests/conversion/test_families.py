"""Deformable DETR and Conditional DETR, from mmdet's files and from transformers' folders."""

import pytest
import torch
from mmdet.structures import DetDataSample
from PIL import Image

from mmdino import Detector, zoo
from mmdino.apis.convert import convert
from mmdino.cli.main import main
from tests.support import (
    assert_same_detections,
    build,
    scramble,
    small_conditional,
    small_deformable,
)

VARIANTS = [{}, {"with_box_refine": True}, {"with_box_refine": True, "as_two_stage": True}]


@pytest.mark.parametrize("stores_config", [False, True])
@pytest.mark.parametrize("variant", [*VARIANTS, None], ids=str)
def test_mmdets_files(tmp_path, variant, stores_config):
    config = small_conditional() if variant is None else small_deformable(**variant)
    config.test_cfg.max_per_img = 100
    if variant and variant.get("as_two_stage") and not stores_config:
        config.num_queries = 300  # no tensor shows it
    stock, whole = scramble(build(config)), zoo.load(zoo.DETR.config)
    whole.model = config
    meta = {"cfg": whole.pretty_text} if stores_config else {}
    torch.save({"state_dict": stock.state_dict(), "meta": meta}, tmp_path / "stock.pth")
    converted = convert(str(tmp_path / "stock.pth"))
    assert converted.config.model.type == f"mmdino.{config.type}"
    assert_same_detections(stock, zoo.build(converted.config.model, converted.state))


def saved_by_transformers(folder, kind, stages, **options):
    transformers = pytest.importorskip("transformers")
    widths = {"embedding_size": 8, "hidden_sizes": [32, 64, 128, 256], "depths": [3, 4, 6, 3]}
    sizes = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 3, "num_queries": 12}
    config = getattr(transformers, f"{kind}Config")(
        backbone_config=transformers.ResNetConfig(**widths, out_indices=stages),
        **sizes | {"encoder_ffn_dim": 48, "decoder_ffn_dim": 40, "num_labels": 3},
        **options,
    )
    model = getattr(transformers, f"{kind}ForObjectDetection")(config).eval()
    with torch.no_grad():
        for name, tensor in model.named_parameters():
            if "backbone" not in name:
                tensor.add_(torch.randn_like(tensor) * (0.05 if tensor.dim() > 1 else 0.1))
    model.save_pretrained(folder)
    return model


@torch.no_grad()
@pytest.mark.parametrize(
    ("kind", "stages", "options"),
    [
        ("ConditionalDetr", [4], {}),
        ("DeformableDetr", [2, 3, 4], {}),
        ("DeformableDetr", [4], {"num_feature_levels": 1, "decoder_n_points": 2}),
        ("DeformableDetr", [2, 3, 4], {"with_box_refine": True}),
        (
            "DeformableDetr",
            [2, 3, 4],
            {"with_box_refine": True, "two_stage": True, "two_stage_num_proposals": 9},
        ),
    ],
    ids=str,
)
def test_transformers_folders(tmp_path, kind, stages, options):
    theirs = saved_by_transformers(tmp_path / "saved", kind, stages, **options)
    main(["convert", str(tmp_path / "saved"), str(tmp_path / "ours")])
    detector = Detector(tmp_path / "ours", score_thr=0, device="cpu")
    images, mask = torch.randn(2, 3, 128, 160), torch.ones(2, 128, 160, dtype=torch.long)
    images[1, :, 96:] = mask[1, 96:] = 0
    samples = [DetDataSample(metainfo={"img_shape": (height, 160)}) for height in (128, 96)]
    expected, (logits, boxes) = theirs(images, mask), detector.model(images, samples)
    torch.testing.assert_close(logits[-1], expected.logits, rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(boxes[-1], expected.pred_boxes, rtol=0, atol=1e-4)
    assert detector.explain(Image.effect_noise((200, 20), 50)).size[0] > 0
