import gc
import os
import signal

import torch

# Triton reads this when it is imported, which torchvision and so mmdet may do.
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

import pytest
from hypothesis import settings
from mmengine.config import config
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope
from mmengine.visualization import Visualizer

import mmdino  # noqa: F401  (makes mmdet importable on mmcv-lite)
from mmdino.apis.demo.shapes import write_split
from tests.exports import Export
from tests.fork import FORKED_DINO, restore_stock_dino
from tests.runs import Run

# Parity with float32 on the CPU cannot hold with TF32's 10 bits.
torch.backends.cudnn.allow_tf32 = False
# yapf only lays out the configs that runs log, and would take a third of the tests' time.
config.FormatCode = lambda text, **_: (text + "\n", False)

if FORKED_DINO:
    restore_stock_dino()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _same_start():
    MMLogger._instance_dict.clear()  # a logger keeps the captured stream of the test that made it
    Visualizer._instance_dict.clear()  # and a visualizer keeps its folder
    init_default_scope("mmdet")
    torch.manual_seed(0)
    # mmengine collects garbage for each data set that it builds, which a growing heap makes slow.
    gc.collect()
    gc.freeze()


def pytest_sessionstart():
    # A shell starts its background jobs deaf to Ctrl-C, and nohup to a hang-up.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionfinish():
    gc.unfreeze()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return torch.device(request.param)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "shapes"
    write_split(folder, "train", 16, seed=0)
    write_split(folder, "val", 8, seed=1)
    return folder


@pytest.fixture
def export(tmp_path):
    return Export(tmp_path / "export")


@pytest.fixture
def run(export, tmp_path, capsys):
    return Run(export, tmp_path, capsys)


@pytest.fixture
def logged(monkeypatch):
    """The (level, text) of what reaches mmengine's logger, whichever stream that was made with."""
    records = []
    monkeypatch.setattr(
        MMLogger, "callHandlers", lambda _, r: records.append((r.levelname, r.getMessage()))
    )
    return records
