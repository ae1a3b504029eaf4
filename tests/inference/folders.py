"""A model folder with scrambled weights."""

import torch

from mmdino import zoo
from tests.support import scramble

NAMES = ("a", "b", "c", "d", "e")


def write_folder(folder, model, pipeline=None, **facts):
    config = zoo.load(zoo.DINO.config)
    config.model = model
    config.test_dataloader.dataset.pipeline[1].scale = (160, 120)
    if pipeline:
        config.test_dataloader.dataset.pipeline = pipeline
    config.dump(folder / "config.py")
    state = scramble(zoo.build(model)).state_dict()
    torch.save(
        {"state_dict": state, "meta": {"dataset_meta": {"classes": NAMES, **facts}}},
        folder / "model.pth",
    )
    return folder
