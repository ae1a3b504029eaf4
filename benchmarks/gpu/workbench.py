"""DINO-R50 on the GPU or, where there is none, a tiny one for a rehearsal on the CPU."""

from typing import Any

from mmdino import zoo
from mmdino.apis.benchmark.entries import Entry
from mmdino.apis.benchmark.subject import Setup, Subject
from mmdino.utils.runtime import default_device

DEVICE = default_device()
IS_REHEARSAL = DEVICE.type == "cpu"
SIDE = 64 if IS_REHEARSAL else 800
TINY = {
    "model.backbone.base_channels": 4,
    "model.neck.in_channels": [32, 64, 128],
    "model.encoder.num_layers": 1,
    "model.decoder.num_layers": 1,
    "model.num_queries": 10,
    "model.test_cfg.max_per_img": 10,
}
EDITS: dict[str, Any] = TINY if IS_REHEARSAL else {}


def dino(stock: bool, precision: str, pad: int = 1) -> Subject:
    """With random weights. It sets the process's flag for TF32 products."""
    options = EDITS | {"model.data_preprocessor.pad_size_divisor": pad}
    config, name = str(zoo.CONFIGS / zoo.DINO.config), "stock" if stock else "mmdino"
    return Subject(Entry(name, config, None, options, stock, precision), Setup(DEVICE, SIDE, SIDE))
