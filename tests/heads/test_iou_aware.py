"""The IoU-aware losses, their cost and early matches, against the formulas in plain loops."""

import math
from collections import defaultdict

import pytest
import torch
from mmdet.models import BalancedL1Loss
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy, bbox_overlaps, bbox_xyxy_to_cxcywh
from mmengine.structures import InstanceData
from scipy.optimize import linear_sum_assignment

from mmdino.records import Outputs, Predictions, Queries, Targets
from tests.support import CLASSES, assert_same_losses, build, make_batch, scramble, small_dino

QUERIES = 30
COSTS = small_dino().train_cfg.assigner.match_costs
ALIGN, STABLE, FOCAL = "mmdino.AlignLoss", "mmdino.StableLoss", "FocalLoss"


def model_with(kind, matches, **edits):
    config = small_dino(train_cfg__assigner__early_matches=matches, **edits)
    config.bbox_head.loss_cls = {"type": kind}
    if kind == STABLE:
        config.train_cfg.assigner.match_costs = [{"type": "mmdino.StableCost"}, *COSTS[1:]]
    return build(config, "mmdino.DINO")


def pixels(boxes, sample):
    return bbox_cxcywh_to_xyxy(boxes) * torch.tensor(sample.img_shape[::-1] * 2)


@torch.no_grad()
def match(kind, logits, boxes, sample, matches):
    truth = sample.gt_instances
    if not len(truth):
        return []
    found = InstanceData(scores=logits, bboxes=pixels(boxes, sample))
    costs = [TASK_UTILS.build(cost)(found, truth, sample.metainfo) for cost in COSTS]
    if kind == STABLE:
        fit = (bbox_overlaps(found.bboxes, truth.bboxes, "giou") + 1) / 2
        p = logits.sigmoid()[:, truth.labels] * (fit / fit.max()).sqrt()
        costs[0] = 2 * (0.75 * p**2 * (1 - p).log() - 0.25 * (1 - p) ** 2 * p.log())
    while matches > 1 and matches * len(truth) > QUERIES / 2:
        matches -= 1
    queries, columns = linear_sum_assignment(sum(costs).repeat(1, matches))
    return list(zip(queries, columns % len(truth), strict=True))


def cross_entropy(p, target):
    return -target * p.log() - (1 - target) * (1 - p).log()


def sums(kind, logits, boxes, sample, pairs, noised, box_loss):
    """One image's class, box and GIoU losses in one layer."""
    truth, scores = sample.gt_instances, logits.sigmoid()
    found = pixels(boxes, sample)
    wanted = bbox_xyxy_to_cxcywh(truth.bboxes / torch.tensor(sample.img_shape[::-1] * 2))
    iou = {(q, b): bbox_overlaps(found[q][None], truth.bboxes[b][None]).item() for q, b in pairs}
    quality = {
        (q, b): max(0.01, scores[q, truth.labels[b]].item() ** 0.25 * iou[q, b] ** 0.75)
        for q, b in pairs
    }
    classes = cross_entropy(scores, 0) * scores**2 * (1 if kind == ALIGN else 0.75)
    l1 = giou = boxes.sum() * 0
    for q, b in pairs:
        p, weight = scores[q, truth.labels[b]], 1
        if kind == ALIGN:
            others = [other for other in pairs if other[1] == b and not noised]
            weight = math.exp(-sum(quality[other] > quality[q, b] for other in others) / 1.5)
            cost = cross_entropy(p, weight * quality[q, b])
        else:
            target = (iou[q, b] / max(1e-9, *iou.values())) ** 2 if kind == STABLE else 1
            cost = 0.25 * (target - p) ** 2 * cross_entropy(p, target)
        classes[q, truth.labels[b]] = cost
        l1 = l1 + weight * box_loss(boxes[q], wanted[b])
        fit = bbox_overlaps(found[q][None], truth.bboxes[b][None], "giou").sum()
        giou = giou + weight * (1 - fit)
    return classes.sum() * (6 if kind == STABLE and not noised else 1), 5 * l1, 2 * giou


def expected_losses(kind, matches, outputs, samples, box_loss):
    layers, proposals, plan = outputs
    slots, boxes = plan.slots, sum(len(sample.gt_instances) for sample in samples)
    most = max(len(sample.gt_instances) for sample in samples)
    losses = defaultdict(float)
    for prefix, layer in (("", 2), ("d0.", 0), ("d1.", 1), ("enc_", None), *NOISED):
        for image, sample in enumerate(samples):
            noised = "dn_" in prefix
            if layer is None:
                found = [part[0, image] for part in proposals]
            else:
                found = [part[layer, image].tensor_split([slots])[not noised] for part in layers]
            if noised:
                starts = range(0, slots, max(1, 2 * most))
                pairs = [(s + b, b) for s in starts for b in range(len(sample.gt_instances))]
            else:
                pairs = match(kind, *found, sample, matches if prefix else 1)
            totals = sums(kind, *found, sample, pairs, noised, box_loss)
            for term, total in zip(("cls", "bbox", "iou"), totals, strict=True):
                losses[f"{prefix}loss_{term}"] += total / max(1, boxes * plan.copies**noised)
    return losses


NOISED = ("dn_", 2), ("d0.dn_", 0), ("d1.dn_", 1)


def random_outputs(model, samples):
    """Boxes near the true ones, so that no two qualities tie at their floor."""
    truth = [sample.gt_instances for sample in samples]
    sizes = [sample.img_shape for sample in samples]
    targets = Targets.pad([t.labels for t in truth], [t.bboxes for t in truth], sizes)
    matching = Queries(torch.zeros(3, QUERIES, 256), torch.zeros(3, QUERIES, 4))
    plan = model.dn_query_generator(matching, targets).denoising
    leaves = []
    for shape in ((3, 3, plan.slots + QUERIES), (1, 3, QUERIES)):
        boxes = torch.rand(*shape, 4) * 0.8 + 0.1
        for image, count in enumerate(targets.counts):
            if count:
                near = targets.boxes[image, torch.arange(QUERIES) % count]
                boxes[:, image, -QUERIES:] = near + torch.randn(shape[0], QUERIES, 4) * 0.01
        leaves += [(torch.randn(*shape, CLASSES) * 2).requires_grad_(), boxes.requires_grad_()]
    return Outputs(Predictions(*leaves[:2]), Predictions(*leaves[2:]), plan), targets, leaves


def assert_follows_the_formulas(model, kind, matches, counts, box_loss):
    _, samples = make_batch(counts=counts)
    outputs, targets, leaves = random_outputs(model, samples)
    found = model.bbox_head.loss(outputs, targets)
    expected = expected_losses(kind, matches, outputs, samples, box_loss)
    assert_same_losses(found, expected)
    mine, theirs = (torch.autograd.grad(sum(x.values()), leaves) for x in (found, expected))
    torch.testing.assert_close(mine, theirs, rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("counts", [(4, 0, 2), (0, 0, 0), (6, 9, 1)], ids=str)
@pytest.mark.parametrize(
    ("kind", "matches"), [(ALIGN, 1), (ALIGN, 2), (ALIGN, 3), (STABLE, 1), (STABLE, 2), (FOCAL, 2)]
)
def test_values_and_gradients(kind, matches, counts):
    model = model_with(kind, matches)
    assert_follows_the_formulas(model, kind, matches, counts, lambda a, b: (a - b).abs().sum())


def test_second_matches_count_less_in_a_box_loss_that_is_not_batched():
    model = model_with(ALIGN, 2, bbox_head__loss_bbox__type="BalancedL1Loss")
    assert_follows_the_formulas(model, ALIGN, 2, (4, 0, 2), BalancedL1Loss(reduction="sum"))


@pytest.mark.parametrize("kind", [ALIGN, STABLE])
def test_the_network_stays_dinos_and_every_weight_trains(kind, device):
    model, plain = model_with(kind, 2), build(small_dino(), "mmdino.DINO")
    model.load_state_dict(plain.state_dict(), strict=True)
    losses = model.to(device).train().loss(*make_batch(device=device))
    assert list(losses) == list(plain.train().loss(*make_batch()))
    model.parse_losses(losses)[0].backward()
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.requires_grad)


def test_one_decoder_layer_and_no_proposals_leave_nothing_early():
    edits = {"decoder__num_layers": 1, "query_selection": "static", "dn_cfg": None}
    twice, once = (model_with(ALIGN, matches, **edits) for matches in (2, 1))
    twice.load_state_dict(once.state_dict())
    assert_same_losses(twice.loss(*make_batch()), once.loss(*make_batch()))


def test_bad_options_are_refused_by_name():
    with pytest.raises(ValueError, match="early_matches is 0"):
        model_with(ALIGN, 0)
    with pytest.raises(ValueError, match=r"no option 'taus'\. Did you mean 'tau'"):
        build({"type": ALIGN, "taus": 1})


@pytest.mark.parametrize(
    "edits",
    [
        {"bbox_head__loss_cls__type": ALIGN},
        {"train_cfg__assigner__match_costs": [{"type": "mmdino.StableCost"}]},
        {"train_cfg__assigner": {"type": "mmdino.HungarianAssigner", "early_matches": 2}},
    ],
    ids=str,
)
def test_a_stock_head_cannot_use_them_and_says_so(edits):
    with pytest.raises((TypeError, ValueError), match="mmdino's"):
        scramble(build(small_dino(**edits))).train().loss(*make_batch())
