"""Read a source, recognise its layout, and prove that its tensors fill the model exactly."""

import json
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from mmdino import zoo
from mmdino.checkpoints.contents import tensors_in
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.checkpoints.sources import fetch
from mmdino.conversion.authors import from_authors, from_transformers
from mmdino.conversion.classes import name_classes
from mmdino.conversion.records import Converted
from mmdino.conversion.stock import from_mmdet


def convert(
    source: str, all_classes: bool = False, dc5: bool = False, config: Path | None = None
) -> Converted:
    """`source` is a file, a transformers folder, a URL or `hf://owner/name`."""
    if Path(source).is_dir():
        source = str(Path(source, "model.safetensors"))
    path = fetch(source)
    checkpoint = read_checkpoint(path)
    try:
        converted = _read_layout(source, checkpoint, dc5, config)
        name_classes(converted, all_classes)
        converted.config.model.backbone.init_cfg = None
        converted.state = zoo.build(converted.config.model, converted.state).state_dict()
    except KeyError as error:
        raise ValueError(f"Cannot convert {source}. It lacks {error}.") from error
    except ValueError as error:
        raise ValueError(f"Cannot convert {source}. {error}") from error
    return converted


def _read_layout(source: str, checkpoint: Any, dc5: bool, config: Path | None) -> Converted:
    state = tensors_in(checkpoint)
    if any(name.startswith("bbox_head.") for name in state):
        if dc5:
            raise ValueError("It is in mmdet's layout, where --config says how it is dilated.")
        return from_mmdet(state, checkpoint, config)
    if config is not None:
        raise ValueError("--config is for checkpoints in mmdet's layout, and it is not in that.")
    if any(name.startswith("model.encoder.") for name in state):
        whole_repository = re.fullmatch(r"hf://[^/]+/[^/]+/?", source)
        folder = source.rstrip("/") + "/" if whole_repository else re.sub(r"[^/\\]*$", "", source)
        return from_transformers(state, json.loads(fetch(folder + "config.json").read_bytes()), dc5)
    if not any(name.startswith("transformer.") for name in state):
        raise ValueError(
            "It is no DINO, DN-DETR, DAB-DETR or DETR in the layout of their authors, of "
            f"transformers or of mmdet: its tensors begin with {', '.join(list(state)[:3])}."
        )
    stored = checkpoint.get("args") or {}
    args = dict(vars(stored) if isinstance(stored, Namespace) else stored)
    # DETR's released files store no settings, but their names tell.
    if dc5 or ("dilation" not in args and "dc5" in Path(source).name.lower()):
        args["dilation"] = True
    return from_authors(state, args)
