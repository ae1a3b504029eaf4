"""What users get: one epoch of `mim train` with default flags, data loading and validation.

Each package trains its own DINO-R50 config from random weights, on made-up JPEG files that have
the sizes and box counts of COCO's.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from mmengine.config import Config
from PIL import Image
from workbench import DEVICE, EDITS, IS_REHEARSAL, SIDE

from mmdino import zoo
from mmdino.apis.benchmark.timing import describe_hardware
from mmdino.apis.benchmark.workload import inference_sizes, make_batch
from mmdino.data.coco_categories import COCO_NAMES

SPLITS = {"train": 4, "val": 2} if IS_REHEARSAL else {"train": 400, "val": 50}


def write_split(root: Path, split: str, count: int) -> None:
    images, boxes = [], list[dict[str, Any]]()
    (root / f"{split}2017").mkdir(parents=True)
    for number in range(1, count + 1):
        ((height, width),) = sizes = inference_sizes(number, 1, 480)
        batch, name = make_batch(number, sizes, len(COCO_NAMES)), f"{number}.jpg"
        coarse = Image.fromarray(batch["inputs"][0][:, ::4, ::4].permute(1, 2, 0).numpy())
        coarse.resize((width, height)).save(root / f"{split}2017" / name, quality=90)
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        truth = batch["data_samples"][0].gt_instances
        for (x, y, x2, y2), label in zip(truth.bboxes.tolist(), truth.labels.tolist(), strict=True):
            box = {"bbox": [x, y, x2 - x, y2 - y], "area": (x2 - x) * (y2 - y), "iscrowd": 0}
            boxes.append({"id": len(boxes) + 1, "image_id": number, "category_id": label + 1} | box)
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(COCO_NAMES)]
    content = {"info": {}, "images": images, "annotations": boxes, "categories": categories}
    (root / "annotations").mkdir(exist_ok=True)
    (root / "annotations" / f"instances_{split}2017.json").write_text(json.dumps(content))


def write_config(package: str, path: Path) -> None:
    configs = zoo.CONFIGS if package == "mmdino" else zoo.STOCK_CONFIGS
    config = Config.fromfile(configs / zoo.DINO.config)
    config.merge_from_dict(EDITS | {"model.backbone.init_cfg": None, "train_cfg.max_epochs": 1})
    config.randomness = {"seed": 0}
    if IS_REHEARSAL:
        config.custom_imports = {"imports": ["mmdino"]}  # for stock, with no compiled mmcv
        resize = {"type": "Resize", "scale": (2 * SIDE, SIDE), "keep_ratio": True}
        config.train_dataloader.dataset.pipeline[3] = resize
        config.val_dataloader.dataset.pipeline[1] = resize
    config.dump(path)


def train(root: Path, package: str, *flags: str) -> None:
    name = "".join([package, *flags])
    write_config(package, root / f"{name}.py")
    command = [sys.executable, "-m", "mim", "train", package, f"{name}.py", *flags]
    start = time.perf_counter()
    done = subprocess.run(command, cwd=root, capture_output=True, text=True)
    seconds = time.perf_counter() - start
    if done.returncode:
        sys.exit(f"{name} failed:\n{done.stdout[-3000:]}\n{done.stderr[-3000:]}")
    lines = next(root.glob(f"work_dirs/{name}/*/vis_data/scalars.json")).read_text().splitlines()
    records = [record for record in map(json.loads, lines) if "loss" in record]
    later = records[len(records) // 2 :]
    step, waiting = (1000 * np.mean([r[key] for r in later]) for key in ("time", "data_time"))
    print(" ".join([package, *flags]), f"{seconds:.0f}", f"{step:.0f}", f"{waiting:.1f}", sep=" | ")


def main() -> None:
    print(describe_hardware(DEVICE), f"Images: {SPLITS}", sep="\n")
    print(
        "mim train | Whole command, s | A step in the second half, ms | Of that, waiting for data"
    )
    with TemporaryDirectory() as temporary:
        root = Path(temporary)
        for split, count in SPLITS.items():
            write_split(root / "data" / "coco", split, count)
        train(root, "mmdino")
        train(root, "mmdet")
        if not IS_REHEARSAL:
            train(root, "mmdino", "--amp")


if __name__ == "__main__":
    main()
