"""The papers' DC5 backbone."""

from typing import Any

from mmdet.models import ResNet

from mmdino.registry import MODELS


@MODELS.register_module()
class ResNetDC5(ResNet):
    """A ResNet whose last stage is dilated instead of strided.

    As in torchvision, that stage's first block is not dilated. mmdet's `dilations` would dilate it
    too, and published weights would then load without complaint into another network.
    """

    def __init__(self, **config: Any) -> None:
        super().__init__(strides=(1, 2, 2, 1), dilations=(1, 1, 1, 2), **config)
        for conv in (self.layer4[0].conv1, self.layer4[0].conv2):
            if conv.kernel_size == (3, 3):
                conv.dilation = conv.padding = (1, 1)
