"""What commit 68e8fee wrote still opens, gives the same detections, and resumes.

`format_1.zip` is a project that it made in /data/project, less its logs:

    mmdino init shapes --preset small --out my.py
    mim train mmdino my.py --cfg-options OPTIONS    # killed after 20 of its 21 epochs
    mmdino convert work_dirs/my/epoch_20.pth model
    mmdino init shapes --preset small --weights model --out tuned.py

`format_1_results.json` has OPTIONS, which make the model tiny, and what that commit detected and
ended with when it resumed. `format_1_configs.json` has every setting that it read from each config.
None of the three may be written again.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from mmengine import Config

from mmdino import Detector, zoo
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.cli.main import main
from mmdino.engine.runs.record import RunRecord

HERE = Path(__file__).parent
RESULTS = json.loads((HERE / "format_1_results.json").read_text())
CONFIGS = json.loads((HERE / "format_1_configs.json").read_text())
OPTIONS = "--cfg-options", *RESULTS["options"]
IMAGE = "shapes/all/0001.jpg"


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    shutil.unpack_archive(HERE / "format_1.zip", tmp_path)
    for config in tmp_path.rglob("*.py"):
        config.write_text(config.read_text().replace("/data/project", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)


def assert_detects_as_then(folder, expected):
    found = Detector(folder, score_thr=0, device="cpu")(IMAGE)
    assert list(found.names) == expected["names"]
    assert found.scores.tolist() == pytest.approx(expected["scores"], abs=1e-5)
    torch.testing.assert_close(found.boxes.tolist(), expected["boxes"], atol=0.01, rtol=0)


@pytest.mark.parametrize("folder", ["work_dirs/my", "model"])
def test_the_same_detections(folder):
    assert_detects_as_then(folder, RESULTS[folder])


def test_results_have_the_training_files_category_ids():
    main(["detect", "work_dirs/my", IMAGE, "--out", "found"])
    categories = json.loads(Path("found/results.json").read_text())["categories"]
    assert categories == json.loads(Path("shapes/all.json").read_text())["categories"]


@pytest.mark.parametrize("config", [("my.py", *OPTIONS), ("work_dirs/my/my.py",)])
def test_the_run_tests_and_resumes_to_the_same_end(config, capsys):
    main(["test", config[0], "work_dirs/my", *config[1:]])
    assert_detects_as_then("work_dirs/my", RESULTS["work_dirs/my"])
    main(["train", "--resume", "--device", "cpu", *config])
    log = capsys.readouterr().out
    assert "Epoch(test) [2/2]" in log and "resumed epoch: 20" in log and "These changes" not in log
    last = read_checkpoint(Path("work_dirs/my/epoch_21.pth"))
    assert last["optimizer"]["param_groups"][-1]["lr"] == pytest.approx(RESULTS["resumed"]["lr"])
    bias = last["state_dict"]["bbox_head.cls_branches.0.bias"].tolist()
    assert bias == pytest.approx(RESULTS["resumed"]["class_bias"], abs=1e-4)
    record = RunRecord.read(Path("work_dirs/my"))
    assert record.finished and sorted(p.name for p in Path("work_dirs/my").glob("*.pth")) == [
        record.best,
        "epoch_21.pth",
    ]


def test_training_again_keeps_the_old_run():
    main(["train", "my.py", *OPTIONS, "train_cfg.max_epochs=1"])
    assert_detects_as_then("work_dirs/my/earlier_runs/1", RESULTS["work_dirs/my"])


def test_a_config_made_with_weights_trains(capsys):
    main(["train", "tuned.py", "--cfg-options", "train_cfg.max_epochs=1"])
    assert "The run has finished" in capsys.readouterr().out


@pytest.mark.parametrize("name", CONFIGS)
def test_every_setting_of_a_stored_config_is_the_same(name, tmp_path):
    """Two things may differ: safeguards are added, and our loader stands in for stock's."""
    config = zoo.load(name) if "/" in name else Config.fromfile(tmp_path / name)
    text = json.dumps(config.to_dict()).replace(tmp_path.as_posix(), "/data/project")
    found, expected = (
        json.loads(text.replace("mmdino.LoadImage", "LoadImageFromFile")),
        CONFIGS[name],
    )
    for key in found["default_hooks"].keys() - expected["default_hooks"].keys():
        assert found["default_hooks"].pop(key).keys() == {"type"}
    assert found == expected
