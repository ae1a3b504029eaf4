import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.registry import TASK_UTILS
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from scipy.optimize import linear_sum_assignment

from mmdino.models.matching import HungarianAssigner
from mmdino.records import Predictions, Targets
from tests.support import CLASSES, assert_same_losses, build, make_batch, scramble, small_dino

DINO_COSTS = small_dino().train_cfg.assigner.match_costs
COSTS = [
    DINO_COSTS,
    [
        {"type": "ClassificationCost"},
        {"type": "BBoxL1Cost"},
        {"type": "IoUCost", "iou_mode": "iou"},
    ],
    [{"type": "FocalLossCost", "gamma": 1.5, "alpha": 0.4, "eps": 1e-8}, DINO_COSTS[1]],
    [{"type": "IoUCost", "iou_mode": "iof", "weight": 3.0}, DINO_COSTS[1]],  # has no batched form
]


def problem(counts, queries, seed=0):
    torch.manual_seed(seed)
    _, samples = make_batch(counts=counts, seed=seed)
    truth = [sample.gt_instances for sample in samples]
    sizes = [sample.img_shape for sample in samples]
    targets = Targets.pad([t.labels for t in truth], [t.bboxes for t in truth], sizes)
    shape = 2, len(counts), queries
    return Predictions(torch.randn(*shape, CLASSES) * 3, torch.rand(*shape, 4)), targets, samples


def instances(predictions, layer, image, sample):
    scale = torch.tensor(sample.img_shape[::-1] * 2)
    boxes = bbox_cxcywh_to_xyxy(predictions.boxes[layer, image]) * scale
    found = InstanceData(scores=predictions.logits[layer, image], bboxes=boxes)
    return found, sample.gt_instances, sample.metainfo


def assert_equals_scipy(costs, predictions, targets, samples):
    pairs = torch.stack(HungarianAssigner(costs).match(predictions, targets), -1)
    stock = [TASK_UTILS.build(cost) for cost in costs]
    for layer, found in enumerate(pairs):
        for image, sample in enumerate(samples):
            matrix = sum(cost(*instances(predictions, layer, image, sample)) for cost in stock)
            mine = found[found[:, 0] == image, 1:]
            mine, theirs = mine[mine[:, 0].argsort()].T.numpy(), linear_sum_assignment(matrix)
            if costs is DINO_COSTS:
                assert mine.tolist() == [side.tolist() for side in theirs]
            else:  # with L1 alone between far boxes, two queries can swap at no cost
                assert [len(set(side)) for side in mine] == [len(theirs[0])] * 2
                assert abs(matrix[tuple(mine)].sum() - matrix[theirs].sum()) < 1e-5


@given(
    st.sampled_from(COSTS),
    st.tuples(*[st.integers(0, 12)] * 3),
    st.integers(1, 20),
    st.integers(0, 99),
)
def test_matches_are_scipys_on_stock_costs(costs, counts, queries, seed):
    assert_equals_scipy(costs, *problem(counts, queries, seed))


def test_a_crowded_batch():
    assert_equals_scipy(DINO_COSTS, *problem((120, 0, 60), 900))


@pytest.mark.parametrize(("boxes", "queries"), [(4, 9), (0, 9), (9, 4), (0, 0)])
def test_assign_equals_stocks(boxes, queries):
    predictions, _, samples = problem((boxes, 1, 1), queries)
    arguments = instances(predictions, 0, 0, samples[0])
    found, expected = (
        TASK_UTILS.build({"type": kind, "match_costs": DINO_COSTS}).assign(*arguments)
        for kind in ("mmdino.HungarianAssigner", "HungarianAssigner")
    )
    assert found.num_gts == expected.num_gts
    assert torch.equal(found.gt_inds, expected.gt_inds)
    assert torch.equal(found.labels, expected.labels)


def test_a_stock_head_can_use_it():
    stock = scramble(build(small_dino()))
    mixed = build(small_dino(train_cfg__assigner__type="mmdino.HungarianAssigner"))
    mixed.load_state_dict(stock.state_dict())
    assert type(mixed.bbox_head.assigner) is HungarianAssigner
    losses = []
    for model in (mixed, stock):
        torch.manual_seed(0)
        losses.append(model.loss(*make_batch()))
    assert_same_losses(*losses)


def test_half_precision_logits_do_not_overflow():
    predictions, _, samples = problem((3, 1, 1), 9)
    found, truth, meta = instances(predictions, 0, 0, samples[0])
    found.scores[4, truth.labels[0]] = 20
    found.scores = found.scores.half()
    assert HungarianAssigner(DINO_COSTS).assign(found, truth, meta).gt_inds[4] > 0


def test_divergence_is_named_unless_a_loss_scaler_expects_overflows():
    predictions, targets, _ = problem((3, 0, 2), 9)
    predictions.logits[1, 2] = torch.nan
    assigner = HungarianAssigner(DINO_COSTS)
    with pytest.raises(FloatingPointError, match=r"output 1 for image 2 .* not finite"):
        assigner.match(predictions, targets)
    assert assigner.match(predictions, targets, may_overflow=True).queries.shape == (2, 5)


def test_a_label_beyond_the_classes_never_reads_another_images_scores():
    predictions, targets, _ = problem((2, 2, 2), queries=4)
    targets.labels[0, 0] = CLASSES
    with pytest.raises(RuntimeError, match="out of bounds"):
        HungarianAssigner(DINO_COSTS).match(predictions, targets)
