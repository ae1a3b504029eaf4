"""Write a conversion as `config.py` and `model.pth`."""

from pathlib import Path

import torch

from mmdino.apis.convert.records import Converted
from mmdino.config.text import literal
from mmdino.utils.files import replacing

CONFIG, WEIGHTS = "config.py", "model.pth"


def write_model_folder(converted: Converted, folder: Path) -> None:
    config = converted.config.copy()
    config.pop("load_from", None)
    text = literal(config.pretty_text)
    text += f"load_from = __import__('mmdino').beside_config({WEIGHTS!r})\n"
    meta = {"dataset_meta": {**converted.dataset_meta, "classes": tuple(converted.classes or ())}}
    meta |= converted.threshold.as_meta() if converted.threshold else {}
    # Neither file is replaced before both are written.
    with replacing(folder / CONFIG) as config_file, replacing(folder / WEIGHTS) as weights_file:
        config_file.write(text.encode())
        torch.save({"state_dict": converted.state, "meta": meta}, weights_file)
