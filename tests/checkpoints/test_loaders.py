import hashlib
import io
import json
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from urllib.error import URLError

import huggingface_hub
import pytest
import safetensors.torch
import torch
from huggingface_hub import constants
from mmengine import fileio
from mmengine.runner import CheckpointLoader

from mmdino.checkpoints import downloads, loaders
from mmdino.errors import InputError
from tests.serving import Reply, serving

load = CheckpointLoader.load_checkpoint


def pickled(value, zipped=False, **others):
    file = io.BytesIO()
    torch.save(
        {"w": torch.full([999], value), **others}, file, _use_new_zipfile_serialization=zipped
    )
    return file.getvalue()


def value_at(address):
    return load(address)["w"][-1].item()


WHOLE = pickled(1)
HASHED = f"model_20221202-{hashlib.sha256(WHOLE).hexdigest()[:8]}.pth"
either_name = pytest.mark.parametrize("name", [HASHED, "model.pth"], ids=["hashed", "plain"])


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    (tmp_path / "hub" / "checkpoints").mkdir(parents=True)
    return tmp_path / "hub" / "checkpoints"


@pytest.fixture
def server(cache):
    with serving() as running:
        yield running


def kept(cache):
    return [path for path in cache.iterdir() if path.suffix != ".lock"]


def test_urls_with_the_same_file_name_stay_apart(server, cache):
    (cache / "model.pth").write_bytes(pickled(3))
    server.replies = {"/a/model.pth": pickled(1), "/b/model.pth": pickled(2, zipped=True)}
    assert [value_at(f"{server.url}/{folder}/model.pth") for folder in "abab"] == [1, 2, 1, 2]
    assert len(server.fetched) == 2


@either_name
@pytest.mark.parametrize("stated_size", [len(WHOLE), None], ids=["sized", "unsized"])
def test_a_download_that_is_cut_short_is_not_kept(server, cache, name, stated_size):
    server.replies[f"/{name}"] = Reply(WHOLE[:-99], headers=[("Content-Length", stated_size)])
    with pytest.raises(OSError, match="cut short" if stated_size else "was not kept"):
        load(f"{server.url}/{name}")
    assert not kept(cache)
    server.replies[f"/{name}"] = WHOLE
    assert value_at(f"{server.url}/{name}") == 1


def test_a_download_is_checked_against_the_hash_in_its_name_but_not_a_date(server, cache):
    server.replies = {f"/{HASHED}": pickled(2), "/model-20240131.pth": pickled(2)}
    with pytest.raises(OSError, match=f"its name says {HASHED[-12:-4]}"):
        load(f"{server.url}/{HASHED}")
    assert not kept(cache)
    assert value_at(f"{server.url}/model-20240131.pth") == 2


@either_name
def test_a_damaged_copy_in_the_cache_is_fetched_again(server, cache, name):
    server.replies[f"/{name}"] = WHOLE
    load(f"{server.url}/{name}")
    (copy,) = kept(cache)
    copy.write_bytes(WHOLE[:-99])
    assert value_at(f"{server.url}/{name}") == 1
    assert copy.read_bytes() == WHOLE


@either_name
def test_ranks_that_start_together_fetch_once(server, monkeypatch, name):
    server.replies[f"/{name}"] = WHOLE
    transfer = downloads._transfer
    monkeypatch.setattr(downloads, "_transfer", lambda *a: (time.sleep(0.2), transfer(*a)))
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(value_at, [f"{server.url}/{name}"] * 4)) == [1] * 4
    assert len(server.fetched) == 1


def test_the_cache_is_shared_with_torch(server, cache):
    url, server.replies[f"/{HASHED}"] = f"{server.url}/{HASHED}", WHOLE
    for first, second in (
        (torch.hub.load_state_dict_from_url, load),
        (load, torch.hub.load_state_dict_from_url),
    ):
        first(url)
        assert second(url)["w"][0] == 1
        (cache / HASHED).unlink()
    assert len(server.fetched) == 2


def test_torchs_copy_with_no_hash_serves_only_when_the_host_is_out_of_reach(
    server, cache, monkeypatch, logged
):
    def unreachable(*arguments, **options):
        raise URLError("no route")

    (cache / "swin.pth").write_bytes(WHOLE)
    with pytest.raises(OSError, match="404"):
        load(f"{server.url}/swin.pth")
    monkeypatch.setattr(downloads, "urlopen", unreachable)
    assert value_at(f"{server.url}/swin.pth") == 1
    assert any(level == "WARNING" and str(cache) in text for level, text in logged)
    with pytest.raises(OSError, match=r"no route.* put a copy at .*other\.pth"):
        load(f"{server.url}/other.pth")


def test_a_cache_that_cannot_be_made_names_the_remedy(server, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "file"))
    with pytest.raises(OSError, match="Set TORCH_HOME"):
        load(f"{server.url}/model.pth")


def test_mmengines_named_models_are_read_safely_too(server, tmp_path, monkeypatch):
    monkeypatch.setenv("MMENGINE_HOME", str(tmp_path))
    names = {name: f"{server.url}/{name}.pth" for name in ("good", "bad")}
    (tmp_path / "open_mmlab.json").write_text(json.dumps(names))
    server.replies = {"/good.pth": WHOLE, "/bad.pth": pickled(1, code=os.mkdir)}
    assert value_at("open-mmlab://good") == 1
    with pytest.raises(InputError, match="could run code"):
        load("open-mmlab://bad")


def test_an_object_store_is_read_safely_too(tmp_path, monkeypatch):
    monkeypatch.setattr(fileio, "get_local_path", lambda *_, **__: nullcontext(tmp_path / "copy"))
    (tmp_path / "copy").write_bytes(WHOLE)
    assert value_at("s3://bucket/model.pth") == 1
    (tmp_path / "copy").write_bytes(pickled(1, code=os.mkdir))
    with pytest.raises(InputError, match="could run code"):
        load("cluster:petrel://bucket/model.pth")


def refusal(code, status=404):
    return Reply(status=status, headers=[("X-Error-Code", code)])


@pytest.fixture
def publish(server, tmp_path, monkeypatch):
    """Points the hub's own client at the loopback server, and puts files of values on it."""
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
    api = huggingface_hub.HfApi(endpoint=server.url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", server.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", api.list_repo_files)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server.otherwise = refusal("EntryNotFound")

    def put(files, revision="main", repository="owner/name"):
        commit = hashlib.sha1(revision.encode()).hexdigest()
        for file, value in files.items():
            is_safetensors = file.endswith(".safetensors")
            body = safetensors.torch.save({"w": torch.tensor([value])})
            body = body if is_safetensors else pickled(value)
            headers = [("X-Repo-Commit", commit), ("ETag", hashlib.sha1(body).hexdigest())]
            server.replies[f"/{repository}/resolve/{revision}/{file}"] = Reply(body, 200, headers)
        listing = [{"type": "file", "path": file, "size": 1, "oid": commit} for file in files]
        server.replies[f"/api/models/{repository}/tree/{revision}"] = json.dumps(listing).encode()

    return put


@pytest.mark.parametrize(
    "files",
    [
        {"pytorch_model.bin": 2, "model.safetensors": 1},
        {"pytorch_model.bin": 1, "training_args.bin": 2},
        {"README.md": 2, "weights/epoch_12.pth": 1},
    ],
)
def test_a_repositorys_weights_are_found(publish, files):
    publish(files)
    assert value_at("hf://owner/name") == 1


def test_a_hub_address_may_name_a_revision_and_a_file(publish):
    publish({"model.safetensors": 1, "v2/w.safetensors": 2})
    publish({"model.safetensors": 3, "w.pth": 4}, "v1.0")
    publish({"model.safetensors": 5}, "refs/pr/7")
    ends = ["/", "/v2/w.safetensors", "@v1.0", "@v1.0/w.pth", "@refs/pr/7"]
    assert [value_at(f"hf://owner/name{end}") for end in ends] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("end", "reply", "cause"),
    [
        ("", refusal("RepoNotFound", 401), "no such model"),
        ("", refusal("GatedRepo", 403), "it is gated"),
        ("@v9", refusal("RevisionNotFound"), "no branch, tag or commit named v9"),
        ("/w.pth", refusal("EntryNotFound"), r"no file named w\.pth"),
    ],
)
def test_the_hubs_refusal_is_given_as_the_cause(publish, server, end, reply, cause):
    server.otherwise = reply
    with pytest.raises(OSError, match=f"hf://owner/name{end}: .*{cause}"):
        load(f"hf://owner/name{end}")


def test_an_address_that_does_not_settle_the_file_is_refused(publish):
    publish({"a.pth": 1, "b.pth": 2})
    with pytest.raises(InputError, match=r"several files of weights.* a\.pth, b\.pth"):
        load("hf://owner/name")
    with pytest.raises(InputError, match="must have the form"):
        load("hf://name")


def test_offline_the_hubs_cache_serves_or_the_cause_is_said(publish, monkeypatch):
    publish({"pytorch_model.bin": 1})
    load("hf://owner/name")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert value_at("hf://owner/name") == 1
    with pytest.raises(OSError, match=r"not in the cache.*[Oo]ffline"):
        load("hf://owner/other")


def test_without_torchvision_its_resnets_come_from_the_hub(publish, monkeypatch):
    monkeypatch.setattr(CheckpointLoader, "_schemes", dict(CheckpointLoader._schemes))
    monkeypatch.setattr(loaders, "find_spec", lambda name: None)
    loaders.install()
    publish({"model.safetensors": 1}, repository="timm/resnet50.tv_in1k")
    assert value_at("torchvision://resnet50") == 1
