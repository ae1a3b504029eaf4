"""The DETR family for MMDetection.

Letters in the shapes of tensors, throughout the package:

    B  images              Q  queries of an image     M  most boxes in an image
    E  model width         N  tokens of all images    C  class logits
    H  attention heads     S  tokens of one image     K  supervised layers
    D  head width          L  pyramid levels          P  points a head and level
    R  query rows of all images                       T  matched pairs of a layer

A box is (cx, cy, w, h) over its image's unpadded size; "corners" are (x1, y1, x2, y2).
"""

import inspect
from pathlib import Path
from typing import Any

from mmdino.apis.doctor.health import explain_failed_import
from mmdino.compat import find_loader, mmcv_ext

find_loader.install()
mmcv_ext.install()
mmcv_ext.serve("mmdino.ops.as_mmcv", "ms_deform_attn_forward", "ms_deform_attn_backward")

try:  # these import mmdet, which needs the stand-in first
    from mmdino.compat.mmcv_ext import callers

    callers.install()

    from mmdino import registry
    from mmdino.checkpoints import loaders
except (ImportError, AssertionError, KeyError) as error:  # a registry raises the last
    raise ImportError(explain_failed_import(error)) from error

loaders.install()

__all__ = ["Detector", "base_config", "beside_config", "registry"]


def base_config(name: str) -> str:
    """The path of one of our configs, for `_base_`: mmengine's `PACKAGE::` knows only its own."""
    from mmdino.zoo import CONFIGS

    return str(CONFIGS / name)


def beside_config(name: str) -> str:
    """The path of `name` in the folder of the config that calls this, wherever that has moved.

    mmengine's {{fileDirname}} pastes the folder into the config's code, which a quote or a
    backslash in its name then breaks.
    """
    return str(Path(inspect.stack(context=0)[1].filename).parent / name)


def __getattr__(name: str) -> Any:
    """Import `Detector`, and with it all of mmdet's models, only for those who ask for it."""
    if name != "Detector":
        raise AttributeError(f"module 'mmdino' has no attribute {name!r}")
    from mmdino.apis.detect import Detector

    return Detector
