import functools
import http.server
import io
import pickle
import threading
import zipfile
from importlib.util import find_spec
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdino.checkpoints.safe_read import SAFE_LOADING
from mmdino.runtime import torch_is_at_least

load = CheckpointLoader.load_checkpoint
needs_safe_loading = pytest.mark.skipif(not SAFE_LOADING, reason="needs torch 2.6")


class Calls:
    def __init__(self, function, *arguments):
        self.call = function, arguments

    def __reduce__(self):
        return self.call


def saved(folder, content, name="model.pth"):
    torch.save(content, folder / name)
    return str(folder / name)


def test_all_that_mmengine_stores_comes_back(tmp_path):
    content = {
        "meta": {"seed": np.int64(3), "dataset_meta": ConfigDict(classes=("a",), extra={"b": 1})},
        "message_hub": {"log_scalars": {"loss": HistoryBuffer([1.0, 4.0], [1, 1])}},
    }
    checkpoint = load(saved(tmp_path, content))
    assert checkpoint["meta"] == content["meta"]
    assert checkpoint["message_hub"]["log_scalars"]["loss"].statistics("mean") == 2.5


@needs_safe_loading
def test_files_written_under_numpy_1(tmp_path):
    path, new = tmp_path / "old.pth", io.BytesIO()
    torch.save({"x": np.arange(3.0)}, new)
    with zipfile.ZipFile(new) as source, zipfile.ZipFile(path, "w") as old:
        for name in source.namelist():
            old.writestr(name, source.read(name).replace(b"numpy._core", b"numpy.core"))
    assert load(str(path))["x"].tolist() == [0, 1, 2]


def test_the_format_of_torch_1_5_loads_or_is_named(tmp_path):
    torch.save({"x": torch.ones(2)}, tmp_path / "old.pth", _use_new_zipfile_serialization=False)
    try:
        assert load(str(tmp_path / "old.pth"))["x"].tolist() == [1, 1]
    except OSError as error:
        assert torch_is_at_least("2.14") and "format of torch 1.5" in str(error)


@needs_safe_loading
def test_code_in_a_file_is_refused_even_if_the_environment_allows_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    path = saved(tmp_path, {"meta": Calls(Path.touch, tmp_path / "ran")})
    with pytest.raises(pickle.UnpicklingError, match=r"model\.pth holds a Python object"):
        load(path)
    assert not (tmp_path / "ran").exists()


@needs_safe_loading
def test_getattr_in_a_file_reaches_nothing_and_is_not_left_allowed(tmp_path):
    path = saved(tmp_path, {"x": Calls(getattr, torch.zeros(1), "__class__")})
    assert load(path) == {"x": None}
    with pytest.raises(pickle.UnpicklingError):
        torch.load(path, weights_only=True)


@pytest.mark.parametrize("keep", [0, 0.5], ids=["empty", "cut short"])
def test_a_damaged_file_is_named(tmp_path, keep):
    path = Path(saved(tmp_path, {"x": torch.zeros(999)}))
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(OSError, match=r"model\.pth is damaged"):
        load(str(path))


def test_urls_with_the_same_file_name_stay_apart(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            for name in "ab":
                (tmp_path / name).mkdir()
                saved(tmp_path / name, {"name": name, "array": np.zeros(1)})
                url = f"http://127.0.0.1:{server.server_port}/{name}/model.pth"
                assert load(url)["name"] == name
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("address", "request_made"),
    [
        ("hf://owner/name", ("owner/name", "model.safetensors")),
        ("hf://owner/name/v2/w.safetensors", ("owner/name", "v2/w.safetensors")),
        pytest.param(
            "torchvision://resnet50",
            ("timm/resnet50.tv_in1k", "model.safetensors"),
            marks=pytest.mark.skipif(bool(find_spec("torchvision")), reason="has torchvision"),
        ),
    ],
)
def test_hub_addresses(tmp_path, monkeypatch, address, request_made):
    path = tmp_path / "model.safetensors"
    safetensors.torch.save_file({"w": torch.ones(1)}, path)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *a: {request_made: path}[a])
    assert load(address)["w"] == 1
