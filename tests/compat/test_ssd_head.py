import torch
from mmdet.models import SSDHead
from mmengine.config import Config, ConfigDict

import mmdino.models  # noqa: F401
from mmdino.zoo import STOCK_CONFIGS


def test_ssd_predicts_and_a_subclass_may_still_have_a_loss_module():
    stock = Config.fromfile(STOCK_CONFIGS / "_base_/models/ssd300.py").model.bbox_head
    head = SSDHead(num_classes=2, in_channels=(2,) * 6, anchor_generator=stock.anchor_generator)
    maps = [torch.randn(1, 2, side, side) for side in (6, 5, 4, 3, 2, 1)]
    options = ConfigDict(nms={"iou_threshold": 0.5}, max_per_img=7)
    (detections,) = head.predict_by_feat(
        *head(maps), batch_img_metas=[{"img_shape": (300, 300)}], cfg=options
    )
    assert len(detections) == 7
    loss = head.loss_cls = torch.nn.CrossEntropyLoss()
    assert head.loss_cls is loss
