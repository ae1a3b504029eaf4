"""mmengine's checkpoint loaders, replaced by safe ones that also know the Hugging Face hub.

mmengine logs a loader under its name less `load_from_`.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from mmengine import fileio
from mmengine.runner import CheckpointLoader, checkpoint

from mmdino.checkpoints.downloads import download
from mmdino.checkpoints.safe_read import read_checkpoint
from mmdino.checkpoints.sources import fetch


def load_from_mmdino(address: str, map_location: Any = None) -> Any:
    return read_checkpoint(fetch(address), map_location)


def load_from_http(
    filename: str, map_location: Any = None, model_dir: str | None = None, progress: bool = True
) -> Any:
    """Has the arguments of mmengine's function of this name, which other programs call too."""
    return read_checkpoint(download(filename, model_dir, progress), map_location)


def load_from_ceph(address: str, map_location: Any = None) -> Any:
    with fileio.get_local_path(address, backend_args={"backend": "petrel"}) as local:
        return read_checkpoint(Path(local), map_location)


def load_from_hub_mirror(address: str, map_location: Any = None) -> Any:
    """timm keeps torchvision's ResNet weights, which stock configs name, on the hub."""
    name = address.removeprefix("torchvision://")
    return load_from_mmdino(f"hf://timm/{name}.tv_in1k", map_location)


def install() -> None:
    prefixes = ("", "http://", "https://", "hf://")
    CheckpointLoader.register_scheme(prefixes, load_from_mmdino, force=True)
    stores = (r"(\S+\:)?s3://", r"(\S+\:)?petrel://")
    CheckpointLoader.register_scheme(stores, load_from_ceph, force=True)
    # torchvision://, open-mmlab:// and mmcls:// look up a URL, and then call this function by name.
    checkpoint.load_from_http = load_from_http
    if find_spec("torchvision") is None:
        resnets = "torchvision://resnet(18|34|50|101|152)$"
        CheckpointLoader.register_scheme(resnets, load_from_hub_mirror, force=True)
