"""Training and testing a tiny DINO on an export, through our tools."""

import copy
import uuid
from typing import NamedTuple

import pytest
from mmengine.config import Config
from mmengine.evaluator import Evaluator
from mmengine.hooks import IterTimerHook

from mmdino import zoo
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.cli import test as test_tool
from mmdino.cli import train as train_tool


def tiny_config(export):
    config = zoo.load("demo/dino-tiny_shapes.py")
    for stage in ("train", "val", "test"):
        loader = config[f"{stage}_dataloader"]
        loader.batch_size, loader.dataset.metainfo = 2, None
        loader.dataset.update(
            data_root=str(export.images), ann_file=str(export.file), data_prefix={"img": ""}
        )
    config.val_evaluator.ann_file = config.test_evaluator.ann_file = str(export.file)
    config.model.backbone.base_channels = 4
    config.train_cfg.update(max_epochs=1, val_interval=1)
    config.param_scheduler = [{"type": "ExponentialLR", "gamma": 0.9, "by_epoch": False}]
    return config


class Run:
    """Edits are dotted config keys, with two underscores for a dot."""

    def __init__(self, export, folder, capsys):
        self.export, self.folder, self.capsys = export, folder, capsys
        self.work_dir = folder / "work"

    def config(self, **edits):
        config = tiny_config(self.export)
        config.work_dir = str(self.work_dir)
        # mmengine would reuse the logger and the visualizer of an earlier run with the same name.
        config.experiment_name = config.visualizer.name = uuid.uuid4().hex
        for key, value in copy.deepcopy(edits).items():
            config.merge_from_dict({key.replace("__", "."): value})
        path = self.folder / "tiny.py"
        path.write_text(Config(config.to_dict(), format_python_code=False).pretty_text, "utf-8")
        return str(path)

    def train(self, *flags, **edits):
        train_tool.main([self.config(**edits), *map(str, flags)])
        return self.capsys.readouterr().out

    def test(self, checkpoint, *flags, **edits):
        test_tool.main([self.config(**edits), str(checkpoint), *map(str, flags)])
        return self.capsys.readouterr().out

    def refusal(self, *flags, testing=None, **edits):
        with pytest.raises(SystemExit) as stopped:
            self.test(testing, *flags, **edits) if testing else self.train(*flags, **edits)
        assert stopped.value.code == 1
        return self.capsys.readouterr().err.rstrip()

    def checkpoint(self, name="epoch_1.pth"):
        return read_checkpoint(self.work_dir / name)


def listing(classes, stages=("train", "val", "test"), **options):
    """Edits that give these data sets a list of classes, and other options."""
    options["metainfo"] = {"_delete_": True, "classes": classes}
    return {f"{s}_dataloader__dataset__{k}": v for s in stages for k, v in options.items()}


def files_in(folder):
    """The content of each file that a run wrote, less its bookkeeping."""
    paths = (
        p for p in folder.rglob("*") if p.is_file() and p.name not in (".run.lock", "run.json")
    )
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def scripted_validation(monkeypatch, scores):
    """The next validations score these in turn, and later ones what they earn."""
    remaining, before_val_epoch = list(scores), IterTimerHook.before_val_epoch

    def scripted(hook, runner):
        before_val_epoch(hook, runner)
        evaluator = runner.val_evaluator
        score = {"coco/bbox_mAP": remaining.pop(0)} if remaining else {}
        evaluator.evaluate = lambda size: Evaluator.evaluate(evaluator, size) | score

    monkeypatch.setattr(IterTimerHook, "before_val_epoch", scripted)


class Step(NamedTuple):
    images: list
    settings: list  # the rate and the decay of each parameter group


def watch_steps(monkeypatch):
    """A list that gets a Step for each training iteration from here on."""
    steps, before_train_iter = [], IterTimerHook.before_train_iter

    def watching(hook, runner, batch_idx, data_batch):
        before_train_iter(hook, runner, batch_idx, data_batch)
        groups = runner.optim_wrapper.param_groups
        images = [sample.img_id for sample in data_batch["data_samples"]]
        steps.append(Step(images, [(group["lr"], group["weight_decay"]) for group in groups]))

    monkeypatch.setattr(IterTimerHook, "before_train_iter", watching)
    return steps
