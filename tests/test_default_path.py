"""The README's commands, from download to pictures, on stand-ins for mmdet's DINO-R50 weights."""

import json
import re

import pytest
import torch
from PIL import Image

from mmdino import Detector, zoo
from mmdino.apis.demo.shapes import CLASSES, write_split
from mmdino.checkpoints import downloads, hub
from mmdino.cli import train as train_tool
from mmdino.cli.main import main
from tests.fork import FORKED_DINO
from tests.serving import serving
from tests.stand_in_zoo import SIDE, publish

pytestmark = pytest.mark.skipif(FORKED_DINO, reason="the fork's DINO is another network")

# The preset's model, weights and recipe stay. Only its images shrink, and its schedule.
SHORT = f"""
train_cfg = dict(max_epochs=1, val_interval=1)
default_hooks = dict(checkpoint=dict(interval=1, save_optimizer=False))
_image, _boxes = dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")
_resize, _pack = dict(type="Resize", scale=({SIDE}, {SIDE})), dict(type="PackDetInputs")
train_dataloader["dataset"]["pipeline"] = [_image, _boxes, _resize, _pack]
for _loader in (val_dataloader, test_dataloader):
    _loader["dataset"]["pipeline"] = [_image, _resize, _boxes, _pack]
del _image, _boxes, _resize, _pack, _loader
"""


@pytest.fixture
def stand_in(request, tmp_path, monkeypatch):
    """Serves the stand-in for the model of this name, and has its address replace the real one."""
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    file, download = publish(request.param, tmp_path), downloads.download
    with serving() as server:
        server.replies[f"/{file.name}"] = file.read_bytes()
        addresses = {zoo.published()[request.param][1]: f"{server.url}/{file.name}"}
        monkeypatch.setattr(downloads, "download", lambda url: download(addresses[url]))
        monkeypatch.setattr(hub, "download", lambda address: pytest.fail(f"It fetched {address}."))
        yield file
        assert server.fetched == [f"/{file.name}"]
    for heavy in tmp_path.rglob("*.pth"):
        heavy.unlink()


def assert_one_picture_with_boxes(folder, size):
    results = json.loads((folder / "results.json").read_text())
    (picture,) = folder.rglob("*.jpg")
    assert Image.open(picture).size == size and results["annotations"]
    return [category["name"] for category in results["categories"]]


@pytest.mark.parametrize("stand_in", ["dino-r50"], indirect=True)
def test_detect_with_published_weights(stand_in, tmp_path):
    Image.effect_noise((1333, 100), 50).save("photo.png")
    main(["detect", "dino-r50", "photo.png", "--score-thr", "0", "--out", "pictures"])
    names = assert_one_picture_with_boxes(tmp_path / "pictures", (1333, 100))
    assert (len(names), names[0]) == (80, "person")
    stored = torch.load(stand_in, "cpu", weights_only=False)["state_dict"]
    torch.testing.assert_close(Detector("dino-r50", device="cpu").model.state_dict(), stored)


@pytest.mark.parametrize("stand_in", ["dino-r50-improved"], indirect=True)
def test_the_default_preset_trains_from_published_weights_and_detects(stand_in, tmp_path, capsys):
    write_split(tmp_path / "shapes", "train", 2, seed=0)
    write_split(tmp_path / "shapes", "val", 1, seed=1)
    main(["init", "shapes", "--out", "my.py", "--no-estimate"])
    with (tmp_path / "my.py").open("a") as config:
        config.write(SHORT)
    train_tool.main(["my.py", "--work-dir", "run"])
    assert re.search(r"Weights: (99|100)% of the model's from http", capsys.readouterr().out)
    main(["detect", "run", "shapes/val", "--score-thr", "0", "--out", "pictures"])
    assert assert_one_picture_with_boxes(tmp_path / "pictures", (128, 128)) == list(CLASSES)
    stored = torch.load(stand_in, "cpu", weights_only=False)["state_dict"]
    trained = Detector("run", device="cpu").model
    assert torch.equal(trained.backbone.conv1.weight, stored["backbone.conv1.weight"])
    torch.testing.assert_close(trained.level_embed, stored["level_embed"], rtol=0, atol=1e-3)
