import importlib
import sys
from unittest import mock

import pytest
import torch
from mmcv.ops import multi_scale_deform_attn
from mmengine.config import Config

from mmdino.ops import attention
from tests.support import (
    CLASSES,
    STOCK_CONFIGS,
    assert_same_gradients,
    assert_same_losses,
    build,
    edited,
    make_batch,
    scramble,
)


@pytest.mark.parametrize("two_stage", [False, True])
def test_stock_deformable_detr_gives_the_same_through_our_op(two_stage, device):
    name = "deformable_detr/deformable-detr_r50_16xb2-50e_coco.py"
    small = {
        "as_two_stage": two_stage,
        "with_box_refine": two_stage,
        "num_queries": 20,
        "backbone": {"depth": 18, "base_channels": 8, "init_cfg": None},
        "neck.in_channels": [16, 32, 64],
        "encoder.num_layers": 1,
        "decoder.num_layers": 2,
        "bbox_head.num_classes": CLASSES,
    }
    config = edited(Config.fromfile(STOCK_CONFIGS / name).model, small)
    stock, routed = scramble(build(config)), build(config).to(device)
    routed.load_state_dict(stock.state_dict())
    for module in (*stock.modules(), *routed.modules()):
        if isinstance(module, torch.nn.Dropout):
            module.p = 0
        if isinstance(module, torch.nn.MultiheadAttention):
            module.dropout = 0
    expected = stock.loss(*make_batch())
    with (
        mock.patch.dict(vars(multi_scale_deform_attn)),
        mock.patch.object(attention, "attend", wraps=attention.attend) as ours,
    ):
        sys.modules.pop("mmdino.fast_attention", None)
        importlib.import_module("mmdino.fast_attention")
        found = routed.loss(*make_batch(device=device))
        assert ours.call_count == 3
        with torch.no_grad(), torch.autocast(device.type, torch.bfloat16):
            boxes = routed.eval()(*make_batch(device=device), mode="tensor")[1]
    assert boxes.isfinite().all()
    assert_same_losses(found, expected)
    for model, losses in ((stock, expected), (routed, found)):
        model.parse_losses(losses)[0].backward()
    assert_same_gradients(routed, stock)
