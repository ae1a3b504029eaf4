"""The papers' DC5 backbone."""

from typing import Any

from mmdet.models import ResNet

from mmdino.errors import InputError
from mmdino.registry import MODELS


@MODELS.register_module()
class ResNetDC5(ResNet):
    """A ResNet whose last stage is dilated instead of strided.

    As in torchvision, that stage's first block is not dilated. mmdet's `dilations` would dilate it
    too, and published weights would then load without complaint into another network.
    """

    def __init__(self, **config: Any) -> None:
        for fixed in sorted(config.keys() & {"strides", "dilations"}):
            raise InputError(f"ResNetDC5 has no option '{fixed}', which it sets itself.")
        if config.get("num_stages", 4) != 4:
            raise InputError("ResNetDC5 dilates the fourth stage, so num_stages must be 4.")
        super().__init__(strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2), **config)
        for conv in (self.layer4[0].conv1, self.layer4[0].conv2):
            if conv.kernel_size == (3, 3):
                conv.dilation = conv.padding = (1, 1)
