import pytest
import torch
from mmcv.ops import RoIAlign, RoIPool

from mmdino.compat import mmcv_ext

on_lite = pytest.mark.skipif(not mmcv_ext.is_in_use(), reason="mmcv is compiled")


@on_lite
def test_a_missing_op_names_itself_and_the_remedy():
    with pytest.raises(NotImplementedError, match=r"'roi_pool_forward' .* mmcv==2\.1\.0"):
        RoIPool(2)(torch.rand(1, 1, 4, 4), torch.zeros(1, 5))
    with pytest.raises(NotImplementedError, match="pool_mode=max"):
        RoIAlign(2, pool_mode="max")(torch.rand(1, 1, 4, 4), torch.zeros(1, 5))


def test_with_no_mmcv_the_error_gives_the_command(monkeypatch):
    monkeypatch.setattr(mmcv_ext, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[lite\]"'):
        mmcv_ext.install()
