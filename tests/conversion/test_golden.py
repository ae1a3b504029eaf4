"""The authors' three models, converted by the command, against the authors' numbers."""

import re
from unittest import mock

import pytest
import torch
from mmdet.apis import init_detector

from mmdino.apis.convert import authors
from mmdino.cli.main import main
from mmdino.zoo import renaming
from tests.conversion.golden import Golden

TERMS = {"ce": "cls", "bbox": "bbox", "giou": "iou"}
# The authors add 1e-6 to areas in image units. That moves their GIoU terms by up to this share.
GIOU_EPSILON_EFFECT = 2e-5


@pytest.fixture(scope="module", params=["dino_4scale", "dn_dab_detr", "dn_deformable_detr"])
def case(request, tmp_path_factory):
    golden, folder = Golden(request.param), tmp_path_factory.mktemp(request.param)
    torch.save(golden.checkpoint(), folder / "authors.pth")
    main(["convert", str(folder / "authors.pth"), str(folder), "--all-classes"])
    model = init_detector(str(folder / "config.py"), str(folder / "model.pth"), device="cpu")
    for weights in folder.glob("*.pth"):
        weights.unlink()
    return golden, model


def assert_within(found, expected, atol):
    torch.testing.assert_close(found, expected, rtol=0, atol=atol)


@torch.no_grad()
def test_outputs_and_detections(case):
    golden, model = case
    limits, (images, samples) = golden.tolerances, golden.batch()
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    unread_label_row = 256 * (type(model).__name__ == "DINO")
    assert trained + unread_label_row == golden.manifest["trainable_parameters"]

    logits, boxes = model.eval()(images, samples, mode="tensor")
    assert_within(logits[-1], golden.eval_logits, limits["logits_atol"])
    assert_within(boxes[-1], golden.eval_boxes, limits["boxes_atol"])
    golden.assert_same_detections(model.predict(images, samples))


def our_loss_name(name):
    term, layer = re.search("ce|bbox|giou", name)[0], re.search(r"_(\d)$", name)
    prefix = "enc_" if "interm" in name else f"d{layer[1]}." if layer else ""
    return f"{prefix}{'dn_' * ('_dn' in name or 'tgt_' in name)}loss_{TERMS[term]}"


def test_training_pass(case):
    golden, model = case
    limits, seen = golden.tolerances, {}
    golden.inject_noise(model.dn_query_generator)
    head, match = model.bbox_head, model.bbox_head.assigner.match
    with (
        head.register_forward_hook(lambda *call: seen.update(layers=call[2])),
        model.dn_query_generator.register_forward_hook(lambda *call: seen.update(queries=call[2])),
        mock.patch.object(head.assigner, "match", lambda *a: seen.setdefault("pairs", match(*a))),
    ):
        found = model.train().loss(*golden.batch())

    assert torch.equal(seen["queries"].blocked, golden.attn_mask)
    logits = torch.cat([golden.train_dn_logits, golden.train_logits], 2)
    assert_within(seen["layers"].logits[..., ::30], logits, limits["logits_atol"])
    boxes = torch.cat([golden.train_dn_boxes, golden.train_boxes], 2)
    assert_within(seen["layers"].boxes, boxes, limits["boxes_atol"])

    matched = golden.matched_queries.long()
    if hasattr(golden, "enc_matched_queries"):
        matched = torch.cat([matched, golden.enc_matched_queries[None]])
    images, queries, boxes = seen["pairs"]
    assert queries.shape == (len(matched), golden.gt_counts.sum())
    assert torch.equal(matched[torch.arange(len(matched))[:, None], images, boxes], queries)

    names = map(our_loss_name, golden.manifest["loss_names"])
    expected = dict(zip(names, (golden.loss_values * golden.loss_weights).tolist(), strict=True))
    assert found.keys() == expected.keys()
    for name, value in expected.items():
        allowed = limits["loss_rtol"] + GIOU_EPSILON_EFFECT * ("iou" in name)
        assert found[name].item() == pytest.approx(value, rel=allowed), name

    model.parse_losses(found)[0].backward()
    rules = authors._recognise(golden.checkpoint()["model"])[2]
    norms = dict(zip(golden.manifest["grad_names"], golden.grad_norms, strict=True))
    norms = {k: v for k, v in norms.items() if k not in golden.manifest["zero_grad_names"]}
    for name, norm in renaming.rename(norms, rules).items():
        floor = limits["prelu_grad_atol" if "ffn.layers.0.1" in name else "grad_atol"]
        error = abs(model.get_parameter(name).grad.norm() - norm)
        assert error <= limits["grad_rtol"] * norm + floor, name
