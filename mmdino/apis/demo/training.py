"""Train on the shapes through the stock runner."""

import io
from contextlib import redirect_stdout
from pathlib import Path
from typing import NamedTuple

import torch
from mmengine.config import Config
from mmengine.runner import Runner
from PIL import Image

from mmdino.apis.demo.shapes import CLASSES, SIDE, write_split
from mmdino.apis.drawing import draw_detections
from mmdino.zoo import CONFIGS

TRAINING_IMAGES, UNSEEN_IMAGES = 1200, 200


class DemoResult(NamedTuple):
    images: int
    ap: float
    ap50: float
    picture: Path


def shapes_config(data: Path, work_dir: Path) -> Config:
    config = Config.fromfile(CONFIGS / "demo" / "dino-tiny_shapes.py")
    config.work_dir = str(work_dir)
    for loader in (config.train_dataloader, config.val_dataloader, config.test_dataloader):
        loader.dataset.data_root = str(data.resolve())
    config.val_evaluator.ann_file = config.test_evaluator.ann_file = str(
        data.resolve() / "val.json"
    )
    return config


def run_demo(out: Path) -> DemoResult:
    write_split(out / "shapes", "train", TRAINING_IMAGES, seed=0)
    write_split(out / "shapes", "val", UNSEEN_IMAGES, seed=1)
    config = shapes_config(out / "shapes", out)
    config.custom_hooks = [{"type": "mmdino.ProgressBarHook"}]
    # The log file keeps all that the runner would print over the progress bar.
    with redirect_stdout(io.StringIO()):
        runner = Runner.from_cfg(config)
        runner.train()
    ap, ap50 = (
        runner.message_hub.get_scalar(f"val/coco/bbox_{name}").current()
        for name in ("mAP", "mAP_50")
    )
    picture = out / "detections.png"
    _contact_sheet(runner).save(picture)
    return DemoResult(UNSEEN_IMAGES, ap, ap50, picture)


@torch.no_grad()
def _contact_sheet(runner: Runner, columns: int = 4, zoom: int = 2) -> Image.Image:
    samples = runner.model.eval().test_step(next(iter(runner.val_dataloader)))
    side = SIDE * zoom
    sheet = Image.new("RGB", (columns * side, len(samples) // columns * side))
    for index, sample in enumerate(samples):
        found = sample.pred_instances[sample.pred_instances.scores > 0.4].numpy()
        image = Image.open(sample.img_path).resize((side, side))
        names = [CLASSES[label] for label in found.labels]
        tile = draw_detections(image, found.bboxes * zoom, found.scores, found.labels, names)
        sheet.paste(tile, (index % columns * side, index // columns * side))
    return sheet
