"""Each private name that `compat` wraps still does what is expected of it."""

import pytest
import torch
import torch.nn.functional as F
from mmdet.evaluation import CocoMetric
from mmdet.models import DetDataPreprocessor
from mmengine import Config
from mmengine.runner import Runner
from torch import nn

from mmdino.compat import mmdet_fields, runner, torch_ops
from mmdino.utils.runtime import torch_is_at_least


def test_a_reshaped_tensor_shares_memory_but_is_no_view():
    x = torch.randn(2, 6)
    found = torch_ops.reshaped(x, (3, 4))
    assert found.data_ptr() == x.data_ptr() and not found._is_view()


@torch.no_grad()
@pytest.mark.parametrize("has_shortcut", [False, True])
def test_convolutions_with_given_parameters(has_shortcut):
    conv, x = nn.Conv2d(4, 4, 3, padding=1), torch.randn(1, 4, 5, 5)
    x = x.contiguous(memory_format=torch.channels_last)
    weight, bias = torch.randn(4, 4, 3, 3), torch.randn(4)
    expected = F.conv2d(x, weight, bias, padding=1)
    torch.testing.assert_close(torch_ops.convolve_with(conv, x, weight, bias), expected)
    if torch.backends.mkldnn.is_available():
        if has_shortcut:
            found = torch_ops.fused_convolution(conv, x, weight, bias, x.clone(), "relu")
        else:
            found = torch_ops.fused_activation(conv, x, weight, bias, "relu")
        torch.testing.assert_close(found, (expected + x * has_shortcut).relu())


@pytest.mark.skipif(not torch_is_at_least("2.6"), reason="compile needs torch 2.6")
def test_the_compilers_flags():
    layer = nn.Linear(1, 1)
    assert not torch_ops.is_compiled(layer) and torch_ops.cpu_attention_operator() is not None
    with torch_ops.independent_sizes():
        layer.compile()
    assert torch_ops.is_compiled(layer) and issubclass(nn.SyncBatchNorm, torch_ops.BatchNorm)


def test_mmdets_fields(export):
    plain, full = DetDataPreprocessor(), DetDataPreprocessor([0] * 3, [1] * 3, bgr_to_rgb=True)
    for field in (mmdet_fields.swaps_channels, mmdet_fields.normalises):
        assert (field(plain), field(full)) == (False, True)
    assert mmdet_fields.truth_of(CocoMetric()) is None
    assert len(mmdet_fields.truth_of(CocoMetric(str(export.file))).imgs) == 4


def test_the_runners_fields(run):
    built = Runner.from_cfg(Config.fromfile(run.config(load_from="a.pth", resume=True)))
    assert runner.start_of(built) == ("a.pth", True) and runner.built_loops(built) == {}
    assert {"val": built.val_loop} == runner.built_loops(built)
