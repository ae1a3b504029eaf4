"""What `mmdino init` writes, through the tools: its weights are an average, kept by a hook."""

import pytest
import torch
from mmengine.config import Config

from mmdino import Detector
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.cli import test as test_tool
from mmdino.cli import train as train_tool
from mmdino.cli.main import main
from mmdino.models.detectors.base import SetDetector
from tests.exports import Export
from tests.support import ROOT

TINY = """
model.update(backbone=dict(base_channels=8, init_cfg=None))
train_cfg = dict(max_epochs=2, val_interval=2)
default_hooks = dict(checkpoint=dict(interval=1))
randomness = dict(seed=0)
for _loader in (train_dataloader, val_dataloader, test_dataloader):
    _loader.update(num_workers=0, persistent_workers=False)
del _loader
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipe")
    export = Export(folder / "export", count=5)
    flags = "--preset", "dino-r18", "--no-estimate", "--out", str(folder / "my.py")
    main(["init", str(export.folder), *flags])
    with (folder / "my.py").open("a") as config:
        config.write(TINY)
    train_tool.main([str(folder / "my.py"), "--work-dir", str(folder / "run")])
    return folder


def test_a_resumed_run_ends_with_the_same_average(folder, tmp_path):
    first = str(folder / "run" / "epoch_1.pth")
    train_tool.main([str(folder / "my.py"), "--work-dir", str(tmp_path), "--resume", first])
    whole, resumed = (read_checkpoint(work / "epoch_2.pth") for work in (folder / "run", tmp_path))
    for part in ("state_dict", "ema_state_dict"):
        torch.testing.assert_close(resumed[part], whole[part], rtol=0, atol=0, check_device=False)
    latest = whole["ema_state_dict"]["module.level_embed"]
    assert not torch.equal(whole["state_dict"]["level_embed"], latest)


@pytest.mark.parametrize("flags", [[], ["--tta"]], ids=str)
def test_testing_and_detecting_use_the_average(folder, tmp_path, monkeypatch, flags):
    class SeenError(Exception):
        pass

    def look(model, *_, **__):
        raise SeenError(model.level_embed.detach().cpu())

    monkeypatch.setattr(SetDetector, "run", look)
    last = folder / "run" / "epoch_2.pth"
    with pytest.raises(SeenError) as seen:
        test_tool.main([str(folder / "my.py"), str(last), "--work-dir", str(tmp_path), *flags])
    average = read_checkpoint(last)["state_dict"]["level_embed"]
    assert torch.equal(seen.value.args[0], average)
    assert torch.equal(Detector(folder / "run").model.level_embed.cpu(), average)


def test_a_best_checkpoint_converts_with_the_config_that_it_stores(folder, tmp_path):
    (best,) = (folder / "run").glob("best_*.pth")
    main(["convert", str(best), str(tmp_path / "model")])
    converted = Detector(tmp_path / "model").model
    assert type(converted.bbox_head.loss_cls).__name__ == "AlignLoss"
    assert torch.equal(converted.level_embed, Detector(folder / "run").model.level_embed)


def test_a_hook_of_the_users_can_join_the_averaging(folder):
    line = 'custom_hooks = [*_base_.custom_hooks, dict(type="mmdino.ConvergenceHook")]'
    assert line in (ROOT / "docs" / "recipe.md").read_text("utf-8")
    (folder / "more.py").write_text(f"{(folder / 'my.py').read_text()}\n{line}\n")
    hooks = Config.fromfile(folder / "more.py").custom_hooks
    assert [hook["type"] for hook in hooks] == ["EMAHook", "mmdino.ConvergenceHook"]
