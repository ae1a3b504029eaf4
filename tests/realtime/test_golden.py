"""The authors' D-FINE, DEIM and RT-DETRv2, converted by the command, against their own numbers."""

import re
from unittest import mock

import pytest
import torch
from mmdet.apis import init_detector

from mmdino.cli.main import main
from mmdino.models.matching import union
from mmdino.records import BIN_LOGITS, COARSE_BOXES, COARSE_LOGITS
from mmdino.zoo import realtime_names, renaming
from tests.conversion.golden import Golden

TERMS = {"vfl": "cls", "mal": "cls", "bbox": "bbox", "giou": "iou", "fgl": "fgl", "ddf": "ddf"}
LAST_LAYER = 2


@pytest.fixture(scope="module", params=["dfine_s", "deim_dfine_n", "rtdetrv2_r18"])
def case(request, tmp_path_factory):
    golden, folder = Golden(request.param), tmp_path_factory.mktemp(request.param)
    state = golden.state()
    # The plain weights beside the average must not be the ones that are taken.
    plain = {name: tensor * 0 for name, tensor in state.items()}
    torch.save({"model": plain, "ema": {"module": state, "updates": 9}}, folder / "best.pth")
    main(
        ["convert", str(folder / "best.pth"), str(folder), *["--deim"] * ("deim" in request.param)]
    )
    model = init_detector(str(folder / "config.py"), str(folder / "model.pth"), device="cpu")
    for weights in folder.glob("*.pth"):
        weights.unlink()
    return golden, model, realtime_names.from_authors(state)


def assert_within(found, expected, atol):
    torch.testing.assert_close(found, expected, rtol=0, atol=atol)


@pytest.mark.parametrize("with_gradients", [False, True])
def test_outputs_and_detections(case, with_gradients):
    golden, model, _ = case
    limits, (images, samples) = golden.tolerances, golden.batch()
    padding_row = model.embed_dims
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    assert trained + padding_row == golden.manifest["trainable_parameters"]
    with torch.set_grad_enabled(with_gradients):
        logits, boxes = model.eval()(images, samples, mode="tensor")
        predicted = model.predict(images, samples)
    assert_within(logits[-1], golden.eval_logits, limits["logits_atol"])
    assert_within(boxes[-1], golden.eval_boxes, limits["boxes_atol"])
    golden.assert_same_detections(predicted)


def our_loss_name(name):
    term, layer = name.split("_")[1], re.search(r"_(?:aux|dn)_(\d)$", name)
    prefix = f"d{layer[1]}." if layer and int(layer[1]) < LAST_LAYER else ""
    prefix = "enc_" if "_enc" in name else "pre_" if "_pre" in name else prefix
    return f"{prefix}{'dn_' * ('_dn' in name)}loss_{TERMS[term]}"


def spy(seen, key, function):
    return lambda *arguments: seen.setdefault(key, function(*arguments))


def assert_same_outputs(golden, layers):
    def both(name, axis=2):
        return torch.cat([getattr(golden, f"train_{x}{name}") for x in ("dn_", "")], axis)

    limits = golden.tolerances
    assert_within(layers.logits[..., ::25], both("logits"), limits["logits_atol"])
    assert_within(layers.boxes, both("boxes"), limits["boxes_atol"])
    if hasattr(golden, "union_gt"):
        extras = layers.extras
        assert_within(extras[BIN_LOGITS][..., ::17], both("corners"), limits["logits_atol"])
        assert_within(extras[COARSE_BOXES][0], both("pre_boxes", 1), limits["boxes_atol"])
        coarse = extras[COARSE_LOGITS][0, ..., ::25]
        assert_within(coarse, both("pre_logits", 1), limits["logits_atol"])


def assert_same_matchings(golden, seen):
    others = [getattr(golden, f"{x}_matched_queries", None) for x in ("pre", "enc")]
    matched = torch.cat([golden.matched_queries, *(x[None] for x in others if x is not None)])
    images, queries, boxes = seen["pairs"]
    assert queries.shape == (len(matched), golden.gt_counts.sum())
    assert torch.equal(matched.long()[torch.arange(len(matched))[:, None], images, boxes], queries)
    if hasattr(golden, "union_gt"):
        pairs, weights, size = seen["union"]
        images, queries, boxes = (indices[weights > 0] for indices in pairs)
        kept = torch.full(golden.union_gt.shape, -1).index_put((images, queries), boxes)
        assert kept.tolist() == golden.union_gt.tolist() and size == (kept >= 0).sum()


def test_training_pass(case):
    golden, model, rules = case
    limits, seen, head = golden.tolerances, {}, model.bbox_head
    golden.inject_noise(model.dn_query_generator)
    with (
        head.register_forward_hook(lambda *call: seen.update(layers=call[2])),
        model.dn_query_generator.register_forward_hook(lambda *call: seen.update(queries=call[2])),
        mock.patch.object(head.assigner, "match", spy(seen, "pairs", head.assigner.match)),
        mock.patch.object(union, "union_of", spy(seen, "union", union.union_of)),
    ):
        found = model.train().loss(*golden.batch())
    assert torch.equal(seen["queries"].blocked, golden.attn_mask)
    assert_same_outputs(golden, seen["layers"])
    assert_same_matchings(golden, seen)

    names = map(our_loss_name, golden.manifest["loss_names"])
    expected = dict(zip(names, (golden.loss_values * golden.loss_weights).tolist(), strict=True))
    assert expected.pop("dn_loss_ddf", 0) == 0  # the last layer against itself
    assert {name: value.item() for name, value in found.items()} == pytest.approx(
        expected, rel=limits["loss_rtol"]
    )

    model.parse_losses(found)[0].backward()
    norms = dict(zip(golden.manifest["grad_names"], golden.grad_norms, strict=True))
    noise = {name: norms.pop(name) for name in golden.manifest["zero_grad_names"]}
    assert len(norms) + len(noise) == len(list(model.parameters()))
    for name, norm in renaming.rename(norms, rules).items():
        share = limits["backbone_grad_rtol" if name.startswith("backbone.") else "grad_rtol"]
        floor = limits["lab_grad_atol" if ".lab." in name else "grad_atol"]
        assert abs(model.get_parameter(name).grad.norm() - norm) <= share * norm + floor, name
