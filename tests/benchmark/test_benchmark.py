import sys
from pathlib import Path
from types import SimpleNamespace

import mmcv
import numpy as np
import pytest
import torch
from mmcv.ops import DeformConv2dPack, ModulatedDeformConv2dPack
from mmengine.config import Config

from mmdino.apis.benchmark import worker, workload
from mmdino.apis.benchmark.entries import read_entries
from mmdino.apis.benchmark.flops import count_flops
from mmdino.apis.benchmark.memory import peak_process_bytes, reset_peak
from mmdino.apis.benchmark.timing import interleave
from mmdino.cli.main import main
from mmdino.models.layers.deformable_attention import DeformableAttention
from mmdino.models.layers.dense_attention import DenseAttention
from mmdino.ops.layout import build_layout
from tests.benchmark.conftest import ThisProcess
from tests.benchmark.detectors import write_oracle
from tests.fork import FORKED_DINO
from tests.support import small_dino

IS_COMPILED = any(Path(mmcv.__file__).parent.glob("_ext.*"))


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


@pytest.mark.skipif(IS_COMPILED, reason="mmcv's compiled op is not counted")
@pytest.mark.parametrize("kind", [DeformConv2dPack, ModulatedDeformConv2dPack])
@torch.no_grad()
def test_flops_count_deformable_convolutions(kind):
    layer, x = kind(4, 6, 3, padding=1, stride=2, groups=2), torch.randn(1, 4, 10, 8)
    offsets = layer.conv_offset.out_channels * 4 * 9
    assert count_flops(layer, lambda: layer(x)) == 2 * 5 * 4 * (offsets + 6 * 2 * 9 + 4 * 4 * 9)


@pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux's reset")
def test_peak_memory_forgets_what_came_before():
    held = np.ones(2 * 10**7).nbytes
    before = peak_process_bytes()
    reset_peak(torch.device("cpu"))
    assert peak_process_bytes() < before - held / 2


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
def test_the_command_against_stock(in_process, benchmark, tmp_path, capsys):
    wrapper = {"optimizer": {"type": "AdamW", "lr": 1e-4}}
    Config({"model": small_dino(), "optim_wrapper": wrapper}).dump(tmp_path / "small.py")
    flags = ["--against-stock", "--test-size", 96, "--train-size", 128]
    ours, stock = benchmark(tmp_path / "small.py", *flags)["models"]
    assert (ours["error"], stock["error"], stock["stock_twin"]) == (None, None, True)
    assert ours["parameters"] == stock["parameters"]
    assert 0.7 * stock["flops"] < ours["flops"] < stock["flops"]
    assert [task["short_side"] for task in ours["tasks"].values()] == [96, 128]
    mine, theirs = (model["tasks"]["training x2"] for model in (ours, stock))
    assert mine["speedup_over_stock"] == theirs["seconds"]["median"] / mine["seconds"]["median"]
    assert "small (stock)" in capsys.readouterr().out


def test_a_process_that_dies_costs_only_its_row(benchmark, export, tmp_path, monkeypatch):
    processes = iter([worker._new_process, ThisProcess])
    monkeypatch.setattr(worker, "_new_process", lambda: next(processes)())
    dying = tmp_path / "dying.py"
    dying.write_text("__import__('os')._exit(1)")
    dead, alive = benchmark(dying, write_oracle(tmp_path / "sound", export))["models"]
    assert dead["error"] == f"Failed in loading: {worker.DIED}"
    assert (alive["error"], len(alive["tasks"])) == (None, 2)


def test_words_become_models_with_names_that_differ(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for path in map(Path, ("a/run/1.pth", "b/run/1.pth")):
        path.parent.mkdir(parents=True)
        path.touch()
    words = ["a/run", "b/run", "b/run/1.pth", "detr-r50", "dino_small", "dino_r50", "hf://a/b"]
    assert [(e.name, e.checkpoint, e.has_weights) for e in read_entries(words)] == [
        ("a/run", None, True),
        ("b/run b/run/1.pth", "b/run/1.pth", True),
        ("detr-r50", None, True),
        ("dino_small", None, False),
        ("dino_r50", "hf://a/b", True),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["dino_small_fast", "--against-stock"], "stock mmdet lacks"),
        (["missing.py"], "neither a file nor"),
        (["x.pth"], "must come right after its config"),
        (["dino-tiny_shapes", "x.pth"], "x.pth does not exist"),
        (["dino-tiny_shapes", "--steps", "0"], "must be positive"),
        (["dino-tiny_shapes", "--names", "a", "b"], "2 names for 1 model"),
        (["dino-tiny_shapes", "--plot", "x.png"], "needs weights"),
        (["detr-r50", "--plot", "x.gif"], "must end in"),
        (["dino-tiny_shapes", "--csv", "nowhere/x.csv"], "does not exist"),
    ],
)
def test_bad_requests_are_refused_before_any_timing(in_process, arguments, message, capsys):
    with pytest.raises(SystemExit):
        main(["benchmark", *arguments])
    assert message in capsys.readouterr().err


def test_against_stock_needs_a_model_with_a_twin(in_process, export, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["benchmark", str(write_oracle(tmp_path / "run", export)), "--against-stock"])
    assert "both mmdet and mmdino have" in capsys.readouterr().err
