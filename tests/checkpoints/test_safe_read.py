import codecs
import io
import os
import pickle
import sys
import tarfile
import zipfile
from argparse import Namespace
from collections import Counter, OrderedDict
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmengine.logging import HistoryBuffer
from mmengine.runner import CheckpointLoader

from mmdino.checkpoints.safe_read import CONFIG_TEXT, read_checkpoint
from mmdino.errors import InputError

load = CheckpointLoader.load_checkpoint


class Calls:
    """Is pickled as a call of `function`, whose result is then given `state`."""

    def __init__(self, function, *arguments, state=None):
        self.call = function, arguments, state

    def __reduce__(self):
        return self.call


@pytest.fixture(params=[True, False], ids=["zip", "legacy"])
def saved(request, tmp_path):
    def save(content, **options):
        path = tmp_path / "model.pth"
        torch.save(content, path, _use_new_zipfile_serialization=request.param, **options)
        return str(path)

    return save


def with_records_edited(path, content, edit):
    whole = io.BytesIO()
    torch.save(content, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as edited:
        for name in source.namelist():
            edited.writestr(name, edit(name, source.read(name)))
    return str(path)


def legacy_pickles(content=b"N."):
    """The five pickles of a legacy file that holds no tensor."""
    header = torch.serialization.MAGIC_NUMBER, torch.serialization.PROTOCOL_VERSION, {}
    return [*(pickle.dumps(part, 2) for part in header), content, pickle.dumps([], 2)]


@pytest.mark.parametrize("protocol", [2, 4])
def test_all_that_mmengine_stores_comes_back(saved, protocol):
    plain = {"set": {1}, "bytes": (b"", b"\xff"), "more": [None, 2**70, 1j, Counter([3, 3])]}
    meta = {"seed": np.int64(3), "dataset_meta": ConfigDict(classes=("a",), extra=plain)}
    hub = {
        "log_scalars": {"loss": HistoryBuffer([1.0, 4.0], [1, 1])},
        "runtime_info": {"cfg": "b = 2"},
    }
    content = {"meta": meta | {"cfg": "a = 1"}, "message_hub": hub}
    checkpoint = load(saved(content, pickle_protocol=protocol))
    assert checkpoint["meta"] == meta | {CONFIG_TEXT: "a = 1"}
    assert checkpoint["message_hub"]["runtime_info"] == {CONFIG_TEXT: "b = 2"}
    assert checkpoint["message_hub"]["log_scalars"]["loss"].statistics("mean") == 2.5


def test_tensors_and_a_training_state_come_back_as_they_were(saved):
    layer, base = torch.nn.BatchNorm1d(3), torch.arange(6.0)
    optimiser = torch.optim.AdamW(layer.parameters())
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimiser, [1, 5])
    layer(torch.randn(4, 3)).square().sum().backward()
    optimiser.step()
    marked = torch.ones(2)
    marked.note = "kept"
    tensors = {
        "weights": layer.state_dict(),
        "optimiser": optimiser.state_dict()["state"],
        "views": [base, base[1::2], base.view(2, 3).T],
        "kinds": [base.bfloat16(), base > 2, layer.weight, torch.empty(0), base.to_sparse()],
        "marked": marked,
    }
    rest = [schedule.state_dict(), torch.Size([2]), torch.float16, torch.device("cpu")]
    found_tensors, found_rest = load(saved((tensors, rest)))
    torch.testing.assert_close(found_tensors, tensors, rtol=0, atol=0)
    assert found_rest == rest and found_tensors["marked"].note == "kept"
    assert found_tensors["weights"]._metadata == tensors["weights"]._metadata
    assert found_tensors["views"][0].data_ptr() == found_tensors["views"][2].data_ptr()


def test_arrays_and_a_scripts_arguments_come_back(saved):
    arrays = [np.arange(6.0).reshape(2, 3).T, np.array([1, 2], ">i2"), np.array(["cat", "größe"])]
    args = Namespace(out=Path("logs/run"), data=PureWindowsPath("C:/coco"), name=np.str_("dino"))
    found_arrays, found_args = load(saved((arrays, args)))
    assert [a.tolist() for a in found_arrays] == [a.tolist() for a in arrays]
    assert found_args == args


@pytest.mark.parametrize("core", [b"numpy.core", b"numpy._core"])
def test_files_of_numpy_1_and_2(tmp_path, core):
    def renamed(name, record):
        return record.replace(b"numpy._core", b"numpy.core").replace(b"numpy.core", core)

    path = with_records_edited(tmp_path / "model.pth", {"x": np.arange(3.0)}, renamed)
    assert load(path)["x"].tolist() == [0, 1, 2]


def test_the_meta_device_gives_shapes_and_all_but_values(saved):
    checkpoint = read_checkpoint(Path(saved({"x": torch.ones(2, 3), "epoch": 4})), "meta")
    assert (checkpoint["x"].device.type, checkpoint["x"].shape) == ("meta", (2, 3))
    assert checkpoint["epoch"] == 4


@pytest.mark.parametrize("variable", ["FORCE_WEIGHTS_ONLY_LOAD", "FORCE_NO_WEIGHTS_ONLY_LOAD"])
def test_torchs_switches_change_nothing(saved, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(f"TORCH_{variable}", "1")
    assert load(saved({"x": np.ones(1)}))["x"] == 1
    with pytest.raises(InputError, match=r"model\.pth holds a Python object, '\w+\.mkdir'"):
        load(saved({"meta": Calls(os.mkdir, str(tmp_path / "ran"))}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("way", ["call", "exec", "inner file", "hook", "module"])
def test_code_in_a_file_is_refused(saved, tmp_path, way, protocol):
    ran, inner = str(tmp_path / "ran"), io.BytesIO()
    torch.save(Calls(os.mkdir, ran), inner)
    hostile = {
        "call": Calls(os.mkdir, ran),
        "exec": Calls(exec, f"import os; os.mkdir({ran!r})"),
        "inner file": Calls(torch.storage._load_from_bytes, inner.getvalue()),
        "hook": Calls(torch._utils._rebuild_parameter, torch.ones(1), True, {0: os.mkdir}),
        "module": torch.nn.Linear(1, 1),
    }[way]
    with pytest.raises(InputError, match="could run code"):
        load(saved({"state_dict": {"w": torch.ones(1)}, "x": hostile}, pickle_protocol=protocol))
    assert not Path(ran).exists()


@pytest.mark.parametrize("place", range(5))
def test_code_in_any_pickle_of_the_legacy_format_is_refused(tmp_path, place):
    path, pickles = tmp_path / "model.pth", legacy_pickles()
    path.write_bytes(b"".join(pickles))
    assert read_checkpoint(path) is None
    pickles[place] = pickle.dumps(Calls(os.mkdir, str(tmp_path / "ran")), 2)
    path.write_bytes(b"".join(pickles))
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"cargparse\nNamespace\nN}Vplanted\nK\x01s\x86b.",
        b"ctorch._utils\n_rebuild_tensor_v2\n}Vplanted\nK\x01sb.",
        b"(Vmodule\ncargparse\nNamespace\nVfile.py\nVsource\ntQ.",
        b"ctorch\nTensor\n)}\x92.",
        b"(ithis\ns\n.",
        b"cargparse\nNamespace.__init__\n.",
    ],
    ids=["a class", "a function", "source", "keywords", "an import", "a dotted name"],
)
def test_a_file_reaches_nothing_that_the_process_shares(tmp_path, content):
    (tmp_path / "model.pth").write_bytes(b"".join(legacy_pickles(content)))
    with pytest.raises(InputError, match="could run code"):
        read_checkpoint(tmp_path / "model.pth")
    assert not hasattr(Namespace, "planted") and "this" not in sys.modules
    assert not hasattr(torch._utils._rebuild_tensor_v2, "planted")


def test_getattr_and_codecs_in_a_file_reach_nothing(saved):
    content = [Calls(getattr, torch.zeros(1), "__class__"), Calls(codecs.encode, "a", "cp1026")]
    assert load(saved(content)) == [None, b"a"]
    assert "encodings.cp1026" not in sys.modules


def test_a_file_cannot_make_an_array_of_objects(saved):
    with pytest.raises(InputError, match="an array of object"):
        load(saved(np.array([None])))
    state = np.dtype(object).__reduce__()[2]
    assert not load(saved(Calls(np.dtype, "i8", False, True, state=state))).hasobject
    rebuild = torch._tensor._rebuild_from_type_v2
    with pytest.raises(InputError, match="a change to an object"):
        load(saved(Calls(rebuild, np.dtype, torch.Tensor, ("i8",), state)))


def test_a_tar_archive_is_not_unpacked_even_behind_the_legacy_header(tmp_path):
    payload = pickle.dumps(Calls(os.mkdir, str(tmp_path / "ran")))
    for first in ("sys_info", legacy_pickles()[0].decode("latin-1")):
        options = {"format": tarfile.GNU_FORMAT, "encoding": "latin-1"}
        with tarfile.open(tmp_path / "model.pth", "w", **options) as archive:
            for name in (first, "storages", "tensors", "pickle"):
                member = tarfile.TarInfo(name)
                member.size = len(payload)
                archive.addfile(member, io.BytesIO(payload))
        with pytest.raises(InputError, match="holds a tar archive"):
            read_checkpoint(tmp_path / "model.pth")
    assert not (tmp_path / "ran").exists()


def test_a_torchscript_archive_is_refused(tmp_path):
    path = with_records_edited(tmp_path / "model.pth", {}, lambda name, record: record)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("archive/constants.pkl", pickle.dumps(()))
    with pytest.raises(InputError, match="holds a TorchScript program"):
        load(path)


def test_a_tensor_cannot_reach_past_its_record(tmp_path):
    def shortened(name, record):
        return record[:8] if name.endswith("data/0") else record

    with pytest.raises(OSError, match="shorter than it states"):
        load(with_records_edited(tmp_path / "model.pth", torch.ones(999), shortened))


@pytest.mark.skipif(not hasattr(torch.serialization, "safe_globals"), reason="needs torch 2.5")
def test_what_the_user_allowed_in_torch_is_allowed(saved):
    path = saved(OrderedDict(x=Calls(Fraction, 1, 3)))
    with torch.serialization.safe_globals([Fraction]):
        assert load(path)["x"] == Fraction(1, 3)
    with pytest.raises(InputError, match="Fraction"):
        load(path)


def test_threads_read_at_once(saved):
    path = saved({"args": [Namespace(x=np.ones(1), y=torch.ones(1)) for _ in range(100)]})
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            checkpoints = list(pool.map(load, [path] * 24))
    finally:
        sys.setswitchinterval(interval)
    assert [sum(a.x[0] + a.y.item() for a in c["args"]) for c in checkpoints] == [200] * 24


@pytest.mark.parametrize("damage", ["empty", "cut early", "cut late", "zeros", "a web page"])
def test_a_damaged_file_is_named(saved, damage):
    path = Path(saved({"x": torch.zeros(9999)}))
    whole = path.read_bytes()
    parts = {"empty": b"", "cut early": whole[:150], "cut late": whole[:-999], "zeros": bytes(9999)}
    path.write_bytes(parts.get(damage, b"<html>Please log in</html>"))
    for place in ("cpu", "meta"):
        with pytest.raises(OSError, match=r"model\.pth is damaged"):
            read_checkpoint(path, place)
