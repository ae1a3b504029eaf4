import pytest
import torch
from mmcv.ops import RoIAlign, nms
from mmengine.utils.dl_utils import mmcv_full_available

from mmdino.compat import mmcv_ext

on_lite = pytest.mark.skipif(mmcv_full_available(), reason="mmcv is compiled")


@on_lite
def test_a_missing_op_names_itself_and_the_remedy():
    with pytest.raises(NotImplementedError, match=r"'nms' .* mmcv==2\.1\.0"):
        nms(torch.rand(2, 4), torch.rand(2), 0.5)
    with pytest.raises(NotImplementedError, match="'roi_align_forward'"):
        RoIAlign(2)(torch.rand(1, 1, 4, 4), torch.zeros(1, 5))


def test_with_no_mmcv_the_error_gives_the_command(monkeypatch):
    monkeypatch.setattr(mmcv_ext, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[lite\]"'):
        mmcv_ext.install()
