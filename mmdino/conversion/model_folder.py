"""Write a conversion as `config.py` and `model.pth`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from mmdino.config_text import literal
from mmdino.conversion.records import Converted

CONFIG, WEIGHTS = "config.py", "model.pth"


def write_model_folder(converted: Converted, folder: Path) -> None:
    config = converted.config.copy()
    config.pop("load_from")
    text = literal(config.pretty_text)
    text += "load_from = r'''{{fileDirname}}/" + WEIGHTS + "'''\n"
    meta = {"dataset_meta": {"classes": tuple(converted.classes or ())}}
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder) as staging:
        torch.save({"state_dict": converted.state, "meta": meta}, Path(staging, WEIGHTS))
        Path(staging, CONFIG).write_text(text, encoding="utf-8")
        for name in (WEIGHTS, CONFIG):
            Path(staging, name).replace(folder / name)
