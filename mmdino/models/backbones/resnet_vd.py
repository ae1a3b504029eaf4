"""PaddleClas's ResNet-vd, the backbone of RT-DETR."""

import re
from typing import Any

from mmcv.cnn import build_norm_layer
from mmdet.models import ResNetV1d
from torch import nn

from mmdino.registry import MODELS

AUTHORS_NAME = re.compile(
    r"(?:conv1\.conv1_(?P<stem>\d)|res_layers\.(?P<stage>\d)\.blocks\.(?P<block>\d+)\."
    r"(?:branch2(?P<branch>[abc])|short(?:\.conv)?))\.(?P<part>conv|norm)(?=\.\w+$)"
)


def mmdets_name(name: str) -> str:
    """The name here of a tensor of the RT-DETR authors' backbone. Any other name stays."""
    if (match := AUTHORS_NAME.match(name)) is None:
        return name
    is_norm, rest = match["part"] == "norm", name[match.end() :]
    if match["stem"]:
        return f"stem.{3 * (int(match['stem']) - 1) + is_norm}{rest}"
    block = f"layer{int(match['stage']) + 1}.{match['block']}"
    if match["branch"]:
        return f"{block}.{'bn' if is_norm else 'conv'}{'abc'.index(match['branch']) + 1}{rest}"
    return f"{block}.downsample.{1 + is_norm}{rest}"


@MODELS.register_module()
class ResNetVd(ResNetV1d):
    """mmdet's ResNetV1d, with its arguments, that also loads the RT-DETR authors' ImageNet files.

    From depth 50 up the two are the same network. At depths 18 and 34, the first block's shortcut
    is a 1x1 convolution here, and the identity in mmdet.
    """

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        block = self.layer1[0]
        if block.downsample is None:
            width = block.conv1.in_channels
            norm = build_norm_layer(self.norm_cfg, width)[1]
            # The pooling does nothing. It gives the tensors the names of the other shortcuts'.
            shortcut = nn.AvgPool2d(1), nn.Conv2d(width, width, 1, bias=False), norm
            block.downsample = nn.Sequential(*shortcut)
            self.train()

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        for name in [name for name in state_dict if name.startswith(prefix)]:
            state_dict[prefix + mmdets_name(name.removeprefix(prefix))] = state_dict.pop(name)
        super()._load_from_state_dict(state_dict, prefix, *args)
