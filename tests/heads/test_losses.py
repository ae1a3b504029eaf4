"""Each kind of loss and cost, against the stock head given the same predictions."""

import pytest
import torch
from mmdet.models import FocalLoss
from mmdet.registry import MODELS

from mmdino.records import Outputs, Predictions, Queries, Targets
from tests.support import CLASSES, assert_same_losses, build, make_batch, small_dino


@MODELS.register_module(force=True)
class DoubledFocalLoss(FocalLoss):
    def forward(self, *args, **kwargs):
        return 2 * super().forward(*args, **kwargs)


CLASS_LOSSES = [
    {"type": "FocalLoss", "gamma": 1.5, "alpha": 0.4, "loss_weight": 3.0},
    {"type": "FocalLoss", "gamma": 0.5},
    {"type": "CrossEntropyLoss", "use_sigmoid": True},
    {"type": "CrossEntropyLoss", "use_sigmoid": True, "class_weight": [1, 2, 3, 4, 5.0]},
    {"type": "CrossEntropyLoss", "class_weight": [1, 2, 3, 4, 5, 0.1], "loss_weight": 0.5},
    {"type": "QualityFocalLoss"},
    {"type": "DoubledFocalLoss"},
]
BOX_LOSSES = [{"type": name, "loss_weight": 3.0} for name in ("SmoothL1Loss", "BalancedL1Loss")]
IOU_LOSSES = [
    {"type": f"{kind}IoULoss", "loss_weight": 1.5} for kind in ("", "G", "D", "C", "E", "S")
]


@pytest.mark.parametrize("counts", [(4, 0, 2), (0, 0, 0)], ids=str)
@pytest.mark.parametrize(
    ("key", "loss"),
    [
        *(("loss_cls", loss) for loss in CLASS_LOSSES),
        *(("loss_bbox", loss) for loss in BOX_LOSSES),
        *(("loss_iou", loss) for loss in IOU_LOSSES),
    ],
    ids=str,
)
def test_same_values_and_gradients_as_stock(key, loss, counts):
    config = small_dino()
    config.bbox_head[key] = loss
    stock, ours = build(config).bbox_head, build(config, "mmdino.DINO")
    _, samples = make_batch(counts=counts)
    truth = [sample.gt_instances for sample in samples]
    sizes = [sample.img_shape for sample in samples]
    targets = Targets.pad([t.labels for t in truth], [t.bboxes for t in truth], sizes)
    matching = Queries(torch.zeros(3, 30, 256), torch.zeros(3, 30, 4))
    plan = ours.dn_query_generator(matching, targets).denoising
    channels = CLASSES + (not stock.loss_cls.use_sigmoid)
    leaves = [
        tensor.requires_grad_()
        for shape in ((3, 3, plan.slots + 30), (1, 3, 30))
        for tensor in (torch.randn(*shape, channels) * 2, torch.rand(*shape, 4) * 0.8 + 0.1)
    ]

    outputs = Outputs(Predictions(*leaves[:2]), Predictions(*leaves[2:]), plan)
    found = ours.bbox_head.loss(outputs, targets)
    meta = {"num_denoising_queries": plan.slots, "num_denoising_groups": int(plan.copies)}
    metas = [sample.metainfo for sample in samples]
    expected = stock.loss_by_feat(*leaves[:2], leaves[2][0], leaves[3][0], truth, metas, meta)
    assert_same_losses(found, expected)
    mine, theirs = (torch.autograd.grad(sum(x.values()), leaves) for x in (found, expected))
    torch.testing.assert_close(mine, theirs, rtol=1e-3, atol=1e-5)
