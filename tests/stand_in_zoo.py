"""Stand-ins for mmdet's published weights: stock trains one step, and its own tool publishes it."""

import json
import os
import runpy
import subprocess
import uuid
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from unittest import mock

from mmengine.config import Config
from mmengine.runner import Runner
from PIL import Image

from mmdino import zoo

PUBLISH_MODEL = zoo.STOCK_CONFIGS.parent / "tools" / "model_converters" / "publish_model.py"
SIDE = 224  # the least that gives DINO its 900 proposals


def publish(alias, folder):
    """The stand-in for a name such as dino-r50. Its name is the real one, but for the hash."""
    config, url = zoo.published()[alias]
    stem = PurePosixPath(url).name.rpartition("-")[0]
    with TemporaryDirectory() as work:
        trained = _train_stock(zoo.STOCK_CONFIGS / config.relative_to(zoo.CONFIGS), Path(work))
        # The tool is older than torch's safe default, and does not wait for its last step, an mv.
        started, start = [], subprocess.Popen
        with (
            mock.patch.dict(os.environ, TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD="1"),
            mock.patch("sys.argv", ["", str(trained), str(folder / f"{stem}.pth")]),
            mock.patch(
                "subprocess.Popen", lambda *a, **k: started.append(start(*a, **k)) or started[-1]
            ),
        ):
            runpy.run_path(str(PUBLISH_MODEL), run_name="__main__")
        assert [process.wait() for process in started] == [0, 0]
    (published,) = folder.glob(f"{stem}-*.pth")
    return published


def _train_stock(config_file, work):
    Image.effect_noise((SIDE, SIDE), 50).save(work / "1.png")
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [9, 9, 50, 50], "area": 2500}
    labels = {
        "images": [{"id": 1, "file_name": "1.png", "width": SIDE, "height": SIDE}],
        "annotations": [box],
        "categories": [{"id": 1, "name": "person"}],
    }
    (work / "labels.json").write_text(json.dumps(labels))
    config = Config.fromfile(config_file)
    steps = ("LoadImageFromFile", "LoadAnnotations", "PackDetInputs")
    edits = {
        "work_dir": str(work),
        # mmengine would reuse the logger and the visualizer of an earlier run with the same name.
        **dict.fromkeys(["experiment_name", "visualizer.name"], uuid.uuid4().hex),
        "randomness.seed": 0,
        "log_level": "WARNING",
        "model.backbone.init_cfg": None,
        "train_cfg.max_epochs": 1,
        "train_dataloader": {"batch_size": 1, "num_workers": 0, "persistent_workers": False},
        "train_dataloader.dataset": {"data_root": str(work), "ann_file": "labels.json"},
        "train_dataloader.dataset.data_prefix.img": "",
        "train_dataloader.dataset.pipeline": [{"type": step} for step in steps],
        "default_hooks.checkpoint.save_optimizer": False,
        **dict.fromkeys(["val_cfg", "val_evaluator", "val_dataloader"]),
    }
    for key, value in edits.items():
        config.merge_from_dict({key: value})
    runner = Runner.from_cfg(config)
    assert type(runner.model).__module__.startswith("mmdet.")
    runner.train()
    return work / "epoch_1.pth"
