"""The model that fine-tuning starts from, when the user names its weights."""

from pathlib import Path
from typing import NamedTuple

from mmdino import zoo
from mmdino.apis.convert import Converted, convert
from mmdino.apis.convert.layouts import transformers_weights
from mmdino.apis.convert.model_folder import CONFIG, WEIGHTS
from mmdino.apis.detect.models import find_model
from mmdino.data.splitting import HoldOut
from mmdino.errors import InputError


class Start(NamedTuple):
    name: str  # as the user gave it
    converted: Converted
    address: str | None  # a download that a run can load as it is; else `init` keeps a copy

    @property
    def hold_out(self) -> HoldOut | None:
        """That of the run which trained the weights, whose training images must stay out of val."""
        options = self.converted.config.get("hold_out")
        return HoldOut(**options) if options else None


def preset_start(name: str) -> Start:
    """From the hub, even where a folder has the same name."""
    try:
        return Start(name, convert(zoo.hub_models()[name]), None)
    except OSError as error:
        raise OSError(f"The preset {name} needs its COCO weights, or --weights. {error}") from error


def find_start(weights: str) -> Start:
    """`weights` is anything that `mmdino detect` or `mmdino convert` takes."""
    path = Path(weights).expanduser()
    if path.name == WEIGHTS and path.is_file() and path.with_name(CONFIG).is_file():
        path = path.parent  # a model folder's weights do not record their config
    is_ours = path.is_dir() and not transformers_weights(path)
    if is_ours or weights in zoo.published():
        trained = find_model(path if is_ours else weights)
        zoo.make_ours(trained.config.model)
        if "decoder" not in trained.config.model:
            raise InputError(f"{weights} is a {trained.config.model.type}, and not a DETR.")
        converted = Converted("mmdet's", trained.config, trained.state, trained.classes)
        converted.dataset_meta = trained.dataset_meta
        trained.config.model.backbone.init_cfg = None
        address = trained.weights
    else:
        converted = convert(str(path) if path.exists() else zoo.hub_models().get(weights, weights))
        address = weights if converted.layout == "mmdet's" else ""
    # A local file may be moved, or set aside with its run by the very training that needs it.
    return Start(weights, converted, address if "://" in address else None)
