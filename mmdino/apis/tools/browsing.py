"""browse_dataset: the training images, as the model gets them."""

from argparse import Namespace
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from mmengine.config import Config

from mmdino.apis.tools.common import build_dataset, has_screen, need_dataloader
from mmdino.compat.mmdet_tools import replace
from mmdino.errors import InputError


class _InColour:
    """The tool needs three channels, and would never reach the end of a RepeatDataset."""

    def __init__(self, options: Any) -> None:
        self.dataset = build_dataset(options)
        self.metainfo = self.dataset.metainfo

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for index in range(len(self)):
            item = self.dataset[index]
            image = item["inputs"]
            yield item | {"inputs": image if len(image) >= 3 else image[:1].expand(3, -1, -1)}


def browse_dataset(tool: Any, args: Namespace, config: Config) -> None:
    need_dataloader(config, "train")
    args.not_show = args.not_show or not has_screen()
    if args.not_show and args.output_dir is None:
        raise InputError("No window will show the images, so give --output-dir FOLDER.")
    replace(tool, DATASETS=SimpleNamespace(build=_InColour))
