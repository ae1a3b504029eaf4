from dataclasses import replace

import pytest
import torch
from mmdet.models.layers import CdnQueryGenerator as StockGenerator

from mmdino.denoising import CdnQueryGenerator, DnQueryGenerator
from mmdino.records import Queries, Targets
from tests.support import CLASSES, build, make_batch, scramble, small_dino


def targets_of(counts):
    _, samples = make_batch(counts=counts)
    truth = [sample.gt_instances for sample in samples]
    sizes = [sample.img_shape for sample in samples]
    return Targets.pad([t.labels for t in truth], [t.bboxes for t in truth], sizes), samples


@pytest.mark.parametrize("counts", [(7, 0, 2), (60, 1, 1), (150, 3, 0)])
def test_layout_and_mask_are_stocks(counts):
    targets, samples = targets_of(counts)
    matching = Queries(torch.zeros(3, 9, 8), torch.zeros(3, 9, 4))
    queries = CdnQueryGenerator(CLASSES, 8)(matching, targets)
    content, _, blocked, meta = StockGenerator(CLASSES, 8, 9, group_cfg={"num_dn_queries": 100})(
        samples
    )
    assert (queries.denoising.slots, queries.denoising.copies) == tuple(meta.values())
    assert torch.equal(queries.blocked, blocked)
    assert torch.equal(queries.content[:, :-9].any(-1), content.any(-1))


def test_noise_follows_its_bounds_and_rates():
    generator = CdnQueryGenerator(10, 8, box_noise_scale=0.4, negative_noise_scale=1.5)
    labels, amounts = generator.draw(torch.zeros(1, 100, 2, 100, dtype=torch.long))
    for kind, (low, high) in enumerate([(0, 0.4), (0.4, 1.5)]):
        sizes = amounts[:, :, kind].abs()
        assert [sizes.min(), sizes.mean(), sizes.max()] == pytest.approx(
            [low, (low + high) / 2, high], abs=0.01
        )
    assert (amounts > 0).float().mean() == pytest.approx(0.5, abs=0.01)
    assert (labels != 0).float().mean() == pytest.approx(0.25 * 0.9, abs=0.01)
    assert labels.max() == 9


def dependence(model, rows):
    """Which of the first image's denoising inputs the predictions in `rows` depend on."""
    images, samples = make_batch()
    inputs = []

    def watch(module, arguments, queries):
        inputs.extend(part.detach().requires_grad_() for part in (queries.content, queries.anchors))
        return replace(queries, content=inputs[0], anchors=inputs[1])

    with model.dn_query_generator.register_forward_hook(watch):
        sizes = [sample.img_shape for sample in samples]
        outputs = model.run(images, sizes, targets_of((4, 0, 2))[0], all_layers=True)
    total = sum(part[:, :, rows].square().sum() for part in outputs.layers)
    grads = torch.cat(torch.autograd.grad(total, inputs), -1)
    return grads[0, : outputs.denoising.slots].any(-1).nonzero().flatten().tolist()


@pytest.mark.parametrize("contrastive", [True, False])
def test_no_ground_truth_leaks_to_matching_queries_or_between_groups(contrastive):
    model = scramble(build(small_dino(dn_cfg__contrastive=contrastive), "mmdino.DINO"))
    size = 8 if contrastive else 4
    assert dependence(model, slice(3 * size, None)) == []
    assert dependence(model, slice(size, 2 * size)) == list(range(size, 2 * size))


def test_without_the_mask_it_leaks():
    model = scramble(build(small_dino(dn_cfg__attention_mask=False), "mmdino.DINO"))
    assert dependence(model, slice(24, None)) == list(range(24))


@pytest.mark.parametrize("kind", [CdnQueryGenerator, DnQueryGenerator])
def test_boxes_beyond_the_budget_are_sampled_and_keep_their_own_targets(kind):
    noise = ("box_noise_scale", "label_noise_scale")
    if kind is DnQueryGenerator:
        noise = ("center_noise_scale", "size_noise_scale", "label_noise_prob")
    generator = kind(5, 8, **dict.fromkeys(noise, 0))
    low = torch.rand(2000, 2) * 80 + 5
    corners, labels = torch.cat([low, low + 8], 1), torch.randint(5, (2000,))
    targets = Targets.pad([labels, labels[:3]], [corners, corners[:3]], [(100, 100)] * 2)
    matching = Queries(torch.zeros(2, 7, 8), torch.rand(2, 7, 4))
    queries, again = generator(matching, targets), generator(matching, targets)
    images, slots, boxes = (part[0] for part in queries.denoising.pairs)
    assert queries.content.shape[1] == 1007 and set(boxes[images == 1].tolist()) == {0, 1, 2}
    torch.testing.assert_close(queries.anchors[images, slots], targets.boxes[images, boxes])
    expected = generator.embed(targets.labels[images, boxes])
    torch.testing.assert_close(queries.content[images, slots], expected)
    assert boxes.max() > 1000 and not torch.equal(boxes, again.denoising.pairs.boxes[0])


def test_the_budget_never_cuts_what_the_config_asks_for():
    grouping = CdnQueryGenerator(5, 8, group_cfg={"num_dn_queries": 900}).grouping
    assert grouping.shape(9) == (100, 2, 9) and grouping.shape(2000) == (1, 2, 900)
    with pytest.raises(ValueError, match="budget is 100, but must be a whole number, 200 or more"):
        CdnQueryGenerator(5, 8, budget=100)
