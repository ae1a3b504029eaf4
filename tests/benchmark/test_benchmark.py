import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmengine.config import Config

from mmdino.apis.benchmark import workload
from mmdino.apis.benchmark.flops import count_flops
from mmdino.apis.benchmark.memory import peak_process_bytes
from mmdino.apis.benchmark.timing import interleave
from mmdino.cli.main import main
from mmdino.models.layers.deformable_attention import DeformableAttention
from mmdino.models.layers.dense_attention import DenseAttention
from mmdino.ops.layout import build_layout
from tests.fork import FORKED_DINO
from tests.support import small_dino


def test_box_counts_are_like_cocos_and_sizes_vary():
    rng = np.random.default_rng(0)
    counts = [workload.box_count(rng) for _ in range(20000)]
    assert (np.median(counts), round(np.mean(counts)), max(counts)) == (4, 7, 63)
    sizes = [size for step in range(100) for size in workload.training_sizes(step, 2, 800)]
    assert len(set(sizes)) > 100
    assert (min(map(min, sizes)), max(map(min, sizes)), max(map(max, sizes))) == (480, 800, 1333)


def test_subjects_take_turns_and_warm_up_uncounted():
    order = []
    subjects = {name: lambda step, name=name: order.append(name) or 10 - step for name in "ab"}
    assert interleave(subjects, steps=3, warmup=1)["a"] == (8, 7.5, 8.5)
    assert "".join(order) == "abbaabba"


@torch.no_grad()
def test_flops_count_attention():
    x = torch.randn(1, 10, 16)
    dense = DenseAttention(16, num_heads=2)
    assert count_flops(dense, lambda: dense(x, x, x, None)) == 2 * (4 * 10 * 16 * 16 + 2 * 100 * 16)
    sparse = DeformableAttention(16, num_levels=1, num_heads=2, num_points=3, dropout=0)
    layout = build_layout((((2, 5),),), (10,), x.device, "numba")
    flops = count_flops(sparse, lambda: sparse(x[0], torch.rand(10, 2), x[0], layout))
    assert flops == 2 * 10 * (16 * (16 + 16 + 12 + 6) + 3 * 4 * 16)


@pytest.mark.skipif(sys.platform != "linux", reason="compares with Linux's own figure")
def test_peak_memory_needs_no_module_that_windows_lacks(monkeypatch):
    import resource

    monkeypatch.setitem(sys.modules, "resource", None)
    held = np.ones(10**7).nbytes
    assert held < peak_process_bytes() <= 1100 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    process = SimpleNamespace(memory_info=lambda: SimpleNamespace(peak_wset=7))
    monkeypatch.setitem(sys.modules, "psutil", SimpleNamespace(Process=lambda: process))
    monkeypatch.setattr(sys, "platform", "win32")
    assert peak_process_bytes() == 7


@pytest.mark.skipif(FORKED_DINO, reason="the fork's DINO is another network")
def test_the_command_against_stock(tmp_path, capsys):
    wrapper = {"optimizer": {"type": "AdamW", "lr": 1e-4}}
    Config({"model": small_dino(), "optim_wrapper": wrapper}).dump(tmp_path / "small.py")
    flags = ["--test-size", "96", "--train-size", "128", "--steps", "2", "--device", "cpu"]
    main(
        ["benchmark", f"{tmp_path}/small.py", "--against-stock", *flags, "--json", f"{tmp_path}/x"]
    )
    ours, stock = json.loads((tmp_path / "x").read_text())["models"]
    assert (ours["error"], stock["error"], stock["stock_twin"]) == (None, None, True)
    assert ours["parameters"] == stock["parameters"]
    assert 0.7 * stock["flops"] < ours["flops"] < stock["flops"]
    mine, theirs = (model["tasks"]["training x2"] for model in (ours, stock))
    assert mine["speedup_over_stock"] == theirs["seconds"]["median"] / mine["seconds"]["median"]
    assert "small (stock)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dn-detr_r50_8xb2-50e_coco", "--against-stock"], "both mmdet and mmdino have"),
        (["dino-4scale_r50_fast_8xb2-12e_coco", "--against-stock"], "stock mmdet lacks"),
        (["missing.py"], "neither a file nor"),
        (["dino-tiny_shapes", "--steps", "0"], "must be positive"),
    ],
)
def test_bad_requests_are_refused_at_once(arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(["benchmark", *arguments])
    assert message in capsys.readouterr().err
