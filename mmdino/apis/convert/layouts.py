"""Read a source, recognise its layout, and prove that its tensors fill the model exactly."""

import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from mmdino import zoo
from mmdino.apis.convert.authors import from_authors, from_transformers
from mmdino.apis.convert.classes import name_classes
from mmdino.apis.convert.records import Converted
from mmdino.apis.convert.stock import from_mmdet
from mmdino.checkpoints import hub
from mmdino.checkpoints.class_axes import declared
from mmdino.checkpoints.contents import tensors_in
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.checkpoints.sources import fetch
from mmdino.errors import InputError

AVERAGE = "ema_model"  # the authors' key for the moving average of the weights


def convert(
    source: str,
    all_classes: bool = False,
    dc5: bool = False,
    config: Path | None = None,
    classes: Path | None = None,
    ema: bool = False,
    deim: bool | None = None,
) -> Converted:
    """A checkpoint of another code base, or of ours, as a config and weights that fit it.

    Args:
        source: A file, a transformers folder, a URL or `hf://owner/name`.
        all_classes: Keep the rows of the category ids that name no class.
        dc5: The ResNet is dilated, and the file does not say so.
        config: The config that a checkpoint in mmdet's layout was trained with.
        classes: The COCO-format annotations that a model of the authors' was trained on.
        ema: Take the moving average of the weights from a file of the authors'.
        deim: Whether DEIM trained this D-FINE, which its tensors do not show.
    """
    if (path := Path(source).expanduser()).is_dir():
        if not (saved := transformers_weights(path)):
            raise InputError(
                f"{source} is a folder with no {' or '.join(hub.USUAL_FILES)}, so it is not "
                "transformers'. Name the checkpoint in it."
            )
        source = str(saved)
    checkpoint = read_checkpoint(fetch(source))
    has_average = isinstance(checkpoint, dict) and AVERAGE in checkpoint
    # The real-time models are evaluated, and published, with their average.
    preferred = checkpoint.get("ema") if isinstance(checkpoint, dict) else None
    if isinstance(preferred, dict) and "module" in preferred:
        checkpoint, ema = {"model": preferred["module"]}, False
    if ema and not has_average:
        raise InputError(f"--ema needs a file with an '{AVERAGE}', and {source} has none.")
    try:
        chosen = checkpoint | {"model": checkpoint[AVERAGE]} if ema else checkpoint
        converted = _read_layout(source, chosen, dc5, deim, config)
        converted.config.model.backbone.init_cfg = None
        model = zoo.build(converted.config.model, converted.state)
        converted.state = model.state_dict()
        name_classes(converted, declared(model, "class_parts"), all_classes, classes)
    except KeyError as error:
        raise InputError(f"Cannot convert {source}. It lacks {error}.") from error
    except (ValueError, TypeError) as error:  # the file's settings reach the model's constructors
        raise InputError(f"Cannot convert {source}. {error}") from error
    # A checkpoint in mmdet's layout may be a user's own, from a release that stored no threshold.
    if converted.layout != "mmdet's" or source in (url for _, url in zoo.published().values()):
        converted.threshold = zoo.published_threshold(converted.config.model, source)
    if has_average and not ema:
        converted.assumed.append(
            f"that you want its plain weights and not their average, '{AVERAGE}' (for that, give "
            "`mmdino convert` the flag --ema)"
        )
    return converted


def transformers_weights(folder: Path) -> Path | None:
    """The weights in a folder that transformers saved, if it is one."""
    return next((folder / name for name in hub.USUAL_FILES if (folder / name).is_file()), None)


def _read_layout(
    source: str, checkpoint: Any, dc5: bool, deim: bool | None, config: Path | None
) -> Converted:
    state = tensors_in(checkpoint)
    if any(name.startswith("bbox_head.") for name in state):
        if dc5 or deim is not None:
            how = "how it is dilated" if dc5 else "what its activations are"
            raise InputError(f"It is in mmdet's layout, where --config says {how}.")
        return from_mmdet(state, checkpoint, config)
    if config is not None:
        raise InputError("--config is for checkpoints in mmdet's layout, and it is not in that.")
    if any(name.startswith("model.encoder.") for name in state):
        whole_repository = hub.names_a_repository(source)
        folder = source.rstrip("/") + "/" if whole_repository else re.sub(r"[^/\\]*$", "", source)
        flags = {"dc5": dc5, "deim": deim}
        return from_transformers(state, lambda x: json.loads(fetch(folder + x).read_bytes()), flags)
    stored = checkpoint.get("args") or {}
    args = dict(vars(stored) if isinstance(stored, Namespace) else stored)
    # DETR's released files store no settings, but their names tell.
    if dc5 or ("dilation" not in args and "dc5" in Path(source).name.lower()):
        args["dilation"] = True
    return from_authors(state, args | {"deim": deim, "file_name": Path(source).name})
