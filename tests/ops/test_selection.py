import os
import subprocess
import sys

import pytest
import torch
from mmcv.utils.ext_loader import check_ops_exist

from mmdino.ops import numba_kernel, selection
from mmdino.utils.runtime import torch_is_at_least

COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from mmdino.ops.triton_kernel import attend, tile

# 13 samples are four levels with other counts of points.
for arch, half, anchor, samples in (
    (80, "*fp16", 4, 16), (90, "*bf16", 2, 16), (90, "*fp32", 0, 16), (90, "*fp16", 4, 13)
):
    for backward in (False, True):
        rows, warps = tile(32, backward)
        fixed = dict(HEADS=8, WIDTH=32, LEVELS=4, POINTS=4, ANCHOR=anchor, BACKWARD=backward,
                     SAMPLES=samples, ROWS=rows, LANES=32)
        types = dict.fromkeys(attend.arg_names, half) | dict.fromkeys(fixed, "constexpr")
        types |= dict(levels="*i32", owners="*i32", anchors="*fp32", grad_value="*fp32",
                      firsts="*i32", queries="i32")
        source = triton.compiler.ASTSource(attend, types, fixed)
        built = triton.compile(source, GPUTarget("cuda", arch, 32), dict(num_warps=warps))
        print(arch, len(built.asm["cubin"]) > 0)
"""


def test_triton_kernel_compiles_for_sm_80_and_sm_90():
    pytest.importorskip("triton", minversion="3.3")
    environment = {k: v for k, v in os.environ.items() if k != "TRITON_INTERPRET"}
    printed = subprocess.check_output([sys.executable, "-c", COMPILE], env=environment, text=True)
    assert printed.splitlines() == ["80 True"] * 2 + ["90 True"] * 6


def test_self_check_catches_a_wrong_gradient(monkeypatch):
    selection.self_check("numba", torch.device("cpu"))
    backward = numba_kernel.backward
    monkeypatch.setattr(numba_kernel, "backward", lambda *a: tuple(1.01 * g for g in backward(*a)))
    with pytest.raises(AssertionError):
        selection.self_check("numba", torch.device("cpu"))


@pytest.mark.parametrize(
    ("broken", "chosen"), [((), "triton"), (("triton",), "mmcv"), (("triton", "mmcv"), "reference")]
)
def test_a_kernel_that_fails_its_check_is_passed_over(monkeypatch, broken, chosen):
    def check(kernel, device):
        if kernel in broken:
            raise RuntimeError("no good")

    logged = []
    monkeypatch.delenv(selection.PREFERENCE, raising=False)
    monkeypatch.setattr(selection, "self_check", check)
    monkeypatch.setattr(selection, "print_log", lambda message, **_: logged.append(message))
    assert selection._select.__wrapped__(torch.device("cuda"), False) == chosen
    assert f"uses the {chosen} kernel" in logged[0]
    assert logged[0].count("no good") == len(broken)


def test_default_kernels(device):
    on_gpu = os.environ.get(selection.PREFERENCE, "triton" if torch_is_at_least("2.6") else "mmcv")
    assert selection.select_kernel(device) == {"cpu": "numba", "cuda": on_gpu}[device.type]


@pytest.mark.skipif(check_ops_exist(), reason="needs mmcv-lite")
def test_mmcv_lite_is_passed_over():
    with pytest.raises(RuntimeError, match="no compiled ops"):
        selection.self_check("mmcv", torch.device("cpu"))


def test_the_environment_can_put_mmcv_first(monkeypatch):
    monkeypatch.setattr(selection, "self_check", lambda *_: None)
    monkeypatch.setenv(selection.PREFERENCE, "mmcv")
    assert selection._select.__wrapped__(torch.device("cuda"), False) == "mmcv"
    monkeypatch.setenv(selection.PREFERENCE, "tritn")
    with pytest.raises(ValueError, match="MMDINO_CUDA_KERNEL is 'tritn'"):
        selection._select.__wrapped__(torch.device("cuda"), False)
