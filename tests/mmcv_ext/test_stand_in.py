import sys

import pytest
import torch
from mmcv import ops
from mmengine.optim import build_optim_wrapper
from torch import nn

from mmdino.apis.doctor import health
from mmdino.compat import mmcv_ext
from mmdino.compat.mmcv_ext import vision
from mmdino.compat.mmcv_ext.needs import missing_ops
from mmdino.errors import InputError
from tests.mmcv_ext.cases import on_lite


@pytest.fixture
def _kernels_not_loaded():
    vision.kernels.cache_clear()
    yield
    vision.kernels.cache_clear()


@on_lite
@pytest.mark.parametrize(
    ("layer", "op"),
    [
        (ops.RoIPool(2), "roi_pool_forward"),
        (ops.RoIAlign(2, pool_mode="max"), "roi_align_forward with pool_mode=max"),
        (ops.DeformRoIPool(2), "deform_roi_pool_forward"),
        (ops.PrRoIPool(2), "prroi_pool_forward"),
    ],
)
def test_a_missing_op_names_itself_and_the_remedy_when_called_and_before(layer, op):
    with pytest.raises(NotImplementedError, match=rf"'{op}' .* mmcv==2\.1\.0") as called:
        layer(torch.rand(1, 1, 4, 4), torch.zeros(1, 5))
    (problem,) = missing_ops(nn.Sequential(nn.Linear(1, 1), layer), True, True)
    assert problem == f"model.1 ({type(layer).__name__}) cannot run. {called.value}"


def test_with_no_mmcv_the_error_gives_the_command(monkeypatch):
    monkeypatch.setattr(mmcv_ext, "find_spec", lambda name: None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[lite\]"'):
        mmcv_ext.install()


@on_lite
@pytest.mark.usefixtures("_kernels_not_loaded")
@pytest.mark.parametrize("cause", ["is not installed", "does not load beside this torch"])
def test_a_faulty_torchvision_has_its_remedy_in_an_op_a_check_and_the_doctor(
    cause, monkeypatch, tmp_path
):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    if "load" in cause:
        del sys.modules["torchvision"]
        (tmp_path / "torchvision.py").write_text("raise RuntimeError('no operator nms')")
        monkeypatch.syspath_prepend(tmp_path)
    remedy = f"pip install torchvision torch=={torch.__version__.split('+')[0]} "
    with pytest.raises(InputError, match=f"{cause}.*{remedy}"):
        ops.nms(torch.rand(2, 4), torch.rand(2), 0.5)
    model = nn.Linear(1, 1)
    model.test_cfg = {"rcnn": {"nms": {"iou_threshold": 0.5}}}
    assert cause in missing_ops(model, trains=True, predicts=True)[0]
    assert not missing_ops(model, trains=True, predicts=False)
    finding = next(health._try_ops())
    assert cause in finding.text and remedy in finding.remedy and remedy not in finding.text


@on_lite
@pytest.mark.usefixtures("_kernels_not_loaded")
def test_a_torchvision_without_cuda_is_refused_for_a_gpu(monkeypatch):
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    vision.kernels("cpu")
    assert has_kernel("torchvision::nms", "CPU") and not has_kernel("torchvision::nms", "XLA")
    monkeypatch.setattr(torch._C, has_kernel.__name__, lambda op, key: key == "CPU")
    with pytest.raises(InputError, match="built without CUDA"):
        vision.kernels("cuda")


def test_the_doctor_passes_working_ops_and_fails_a_wrong_one(monkeypatch):
    assert all(finding.remedy is None for finding in health._try_ops())
    monkeypatch.setattr(
        sys.modules["mmcv.ops.nms"].ext_module, "nms", lambda *_, **__: torch.arange(3)
    )
    assert "deformable convolution from" in next(health._try_ops()).text
    assert next(health._try_ops()).remedy


def test_the_offsets_of_a_deformable_convolution_get_their_own_learning_rate():
    model = nn.Sequential(ops.DeformConv2dPack(2, 2, 3), nn.Conv2d(2, 2, 1))
    rules = {"bias_lr_mult": 2, "dcn_offset_lr_mult": 0.1}
    wrapper = build_optim_wrapper(
        model, {"optimizer": {"type": "SGD", "lr": 1}, "paramwise_cfg": rules}
    )
    assert [group["lr"] for group in wrapper.optimizer.param_groups] == [1, 0.1, 0.1, 1, 2]
