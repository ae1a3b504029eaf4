"""The config and its folder can be moved and replaced, and lose nothing by it."""

import shutil
from pathlib import Path

import pytest
import torch
from mmengine.config import Config

from mmdino import zoo
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.cli import train as train_tool
from tests.exports import Export
from tests.finetuning.configs import BRIEFLY, paths, write_tiny_model

ODD = "it's '''\"\"\" {{ fileDirname }} {{$HOME:x}} \\1 {0} 红"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def weights(path):
    return read_checkpoint(Path(path))["state_dict"]


def test_a_stored_config_needs_no_shipped_one(init, export, tmp_path, monkeypatch):
    config, _ = init(export.folder)
    monkeypatch.setattr(zoo, "CONFIGS", tmp_path / "gone")
    assert Config.fromfile(tmp_path / "my.py").to_dict() == config.to_dict()


@pytest.mark.parametrize("with_data", [False, True])
def test_a_moved_config_trains_from_any_folder(init, tmp_path, monkeypatch, capsys, with_data):
    home, start = tmp_path / f"old {ODD}", write_tiny_model(tmp_path / "start")
    export = Export(home / "data" if with_data else tmp_path / "data")
    init(export.folder, "--preset", "small", "--weights", start, out=home / "configs" / "my.py")
    shutil.rmtree(start)
    (tmp_path / "deeper").mkdir()
    moved = home.rename(tmp_path / "deeper" / f"new {ODD}")
    monkeypatch.chdir(tmp_path)
    config = Config.fromfile(moved / "configs" / "my.py")
    assert (
        Path(paths(config, "val")[0]).parent == (moved if with_data else tmp_path) / "data/images"
    )
    train_tool.main([str(moved / "configs" / "my.py"), *BRIEFLY])
    assert f"of the model's from {moved}" in capsys.readouterr().out
    assert (tmp_path / "work_dirs" / "my" / "epoch_1.pth").exists()


def test_going_on_from_a_runs_own_weights_keeps_them(init, export, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flags = "--preset", "small", "--val-share", 0.01
    first, _ = init(export.folder, *flags, "--weights", write_tiny_model(tmp_path / "start"))
    train_tool.main(["my.py", *BRIEFLY])
    other, _ = init(export.folder, "--weights", "work_dirs/my", out=tmp_path / "other.py")
    assert other.hold_out == first.hold_out
    trained = weights("work_dirs/my/epoch_1.pth")
    config, _ = init(export.folder, "--preset", "small", "--weights", "work_dirs/my", "--force")
    train_tool.main(["my.py", *BRIEFLY])
    shutil.rmtree("work_dirs")
    torch.testing.assert_close(weights(config.load_from), trained, rtol=0, atol=0)


@pytest.mark.parametrize("source", ["my_mmdino", "my_mmdino/model.pth"])
def test_force_keeps_its_own_input(init, export, tmp_path, source):
    start = write_tiny_model(tmp_path / "start")
    before, _ = init(export.folder, "--weights", start)
    labels = shutil.move(export.file, tmp_path / "my_mmdino" / "train.json")
    after, _ = init(export.folder, "--weights", tmp_path / source, "--train", labels, "--force")
    assert after.model == before.model and paths(after, "train")
    torch.testing.assert_close(weights(after.load_from), weights(start / "model.pth"))


def test_the_config_of_the_starting_weights_is_not_replaced(refusal, export, tmp_path):
    start = write_tiny_model(tmp_path / "start")
    flags = "--weights", start, "--force"
    assert "is the config of" in refusal(export.folder, *flags, out=start / "config.py")


def test_weights_do_not_stay_beside_another_models_config(init, export, tmp_path):
    init(export.folder, "--weights", write_tiny_model(tmp_path / "start"))
    init(export.folder, "--force")
    assert [path.name for path in (tmp_path / "my_mmdino").iterdir()] == ["config.py"]


@pytest.mark.parametrize("failing", ["model.pth", "config.py", "my.py"])
def test_a_failed_write_leaves_all_as_it_was(init, refusal, export, tmp_path, monkeypatch, failing):
    start, replace = write_tiny_model(tmp_path / "start"), Path.replace

    def full_disk(source, target):
        if source.parent.name == "new" and target.parent.name != "new" and target.name == failing:
            raise OSError("No space left on device")
        return replace(source, target)

    for _ in ("with no config yet", "with one to replace"):
        before, names = contents(tmp_path), set(tmp_path.iterdir())
        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", full_disk)
            assert "No space" in refusal(export.folder, "--weights", start, "--force")
        assert contents(tmp_path) == before and set(tmp_path.iterdir()) == names
        init(export.folder, "--weights", start, "--preset", "small", "--force")
