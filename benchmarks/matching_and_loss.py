"""DINO's matching and 39 loss terms, with their gradients, against stock's on the same outputs."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from mmdino import zoo
from mmdino.apis.benchmark.timing import describe_hardware, interleave, timed
from mmdino.apis.benchmark.workload import make_batch
from mmdino.records import Outputs, Predictions, Queries, Targets
from mmdino.utils.runtime import default_device

SIZES = [(800, 1067), (704, 939)]
STEPS = 15
DEVICE = default_device()


def random_predictions(layers: int, queries: int) -> Predictions:
    logits = torch.randn(layers, len(SIZES), queries, 80) - 4
    centres, sizes = torch.rand(2, layers, len(SIZES), queries, 2)
    boxes = torch.cat([centres, 0.02 + 0.5 * sizes**2], -1)
    return Predictions(logits.to(DEVICE).requires_grad_(), boxes.to(DEVICE).requires_grad_())


def compare(ours: Any, stock: Any, boxes: int) -> None:
    samples = [sample.to(DEVICE) for sample in make_batch(0, SIZES, 80, boxes)["data_samples"]]
    truth, metas = [s.gt_instances for s in samples], [s.metainfo for s in samples]
    pad = partial(Targets.pad, [t.labels for t in truth], [t.bboxes for t in truth], SIZES)
    content, anchors = (torch.zeros(len(SIZES), 0, width, device=DEVICE) for width in (256, 4))
    plan = ours.dn_query_generator(Queries(content, anchors), pad()).denoising
    layers, proposals = random_predictions(6, plan.slots + 900), random_predictions(1, 900)
    meta = {"num_denoising_queries": plan.slots, "num_denoising_groups": int(plan.copies)}
    encoder = [part[0] for part in proposals]
    losses = {
        "mmdino": lambda: ours.bbox_head.loss(Outputs(layers, proposals, plan), pad()),
        "stock": lambda: stock.bbox_head.loss_by_feat(*layers, *encoder, truth, metas, meta),
    }
    totals: dict[str, Tensor] = {}

    def seconds(name: str, step: int) -> float:
        def work() -> None:
            totals[name] = torch.stack([term.sum() for term in losses[name]().values()]).sum()
            torch.autograd.grad(totals[name], [*layers, *proposals])

        return timed(work, DEVICE)

    times = interleave({name: partial(seconds, name) for name in losses}, STEPS, warmup=2)
    torch.testing.assert_close(totals["mmdino"], totals["stock"], rtol=1e-4, atol=0)
    ratio = times["stock"].median / times["mmdino"].median
    print(f"{boxes} boxes: mmdino {times['mmdino']} ms, stock {times['stock']} ms, {ratio:.2f}x")


def main() -> None:
    torch.manual_seed(0)
    model = zoo.load(zoo.DINO.config).model
    ours, stock = (zoo.build(config).to(DEVICE) for config in (model, zoo.stock_twin(model)))
    print(describe_hardware(DEVICE))
    for boxes in (7, 300):
        compare(ours, stock, boxes)


if __name__ == "__main__":
    main()
