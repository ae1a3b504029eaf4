"""The model that fine-tuning starts from, when the user names its weights."""

from pathlib import Path
from typing import NamedTuple

from mmdino import zoo
from mmdino.conversion import Converted, convert
from mmdino.inference.models import CONVERTED, find_model


class Start(NamedTuple):
    converted: Converted
    address: str | None  # where a run can load the weights as they are; None if they were renamed


def find_start(weights: str) -> Start:
    """`weights` is anything that `mmdino detect` or `mmdino convert` takes."""
    is_ours = Path(weights).is_dir() and not Path(weights, "model.safetensors").exists()
    address: str | None
    if is_ours or weights in zoo.published():
        config, state, classes, address, _ = find_model(weights)
        zoo.make_ours(config.model)
        converted = Converted("mmdet's", config, state, classes)
        config.model.backbone.init_cfg = None
    else:
        converted = convert(CONVERTED.get(weights, weights))
        address = weights if converted.layout == "mmdet's" else None
    if address is not None and "://" not in address:
        address = str(Path(address).expanduser().absolute())
    return Start(converted, address)
