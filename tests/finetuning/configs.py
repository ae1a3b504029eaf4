"""What the tests of `init` start from, and how they read what it wrote."""

import torch
from mmdet.registry import DATASETS

from mmdino import zoo
from tests.exports import NAMES, Export
from tests.runs import tiny_config

BRIEFLY = ["--cfg-options", "train_cfg.max_epochs=1"]
BRIEFLY += [
    f"{s}_dataloader.{o}"
    for s in ("train", "val")
    for o in ("num_workers=0", "persistent_workers=False")
]


def paths(config, stage):
    dataset = DATASETS.build(config[f"{stage}_dataloader"].dataset)
    return [dataset.get_data_info(n)["img_path"] for n in range(len(dataset))]


def write_tiny_model(folder, grey=False):
    folder.mkdir()
    config = tiny_config(Export(folder))
    if grey:
        config.model.backbone.in_channels = 1
        config.model.data_preprocessor.update(mean=[128], std=[64], bgr_to_rgb=False)
        config.test_dataloader.dataset.pipeline[0].color_type = "grayscale"
    config.dump(folder / "config.py")
    meta = {"dataset_meta": {"classes": NAMES}}
    state = zoo.build(config.model).state_dict()
    torch.save({"state_dict": state, "meta": meta}, folder / "model.pth")
    return folder
