"""A pyramid from a plain ViT's one map, as in ViTDet (arXiv 2203.16527)."""

from collections.abc import Sequence
from typing import Any

from mmdet.models import ChannelMapper
from torch import Tensor, nn

from mmdino.config.options import Count, checked, path_of, wrong
from mmdino.registry import MODELS


def _resampler(width: int, doublings: int) -> nn.Module:
    if doublings <= 0:
        return nn.MaxPool2d(2**-doublings, ceil_mode=True) if doublings else nn.Identity()
    layers: list[nn.Module] = []
    for step in range(doublings):
        layers += [nn.GroupNorm(1, width), nn.GELU()] if step else []
        layers.append(nn.ConvTranspose2d(width, width // 2, 2, stride=2))
        width //= 2
    return nn.Sequential(*layers)


@MODELS.register_module()
class SimpleFeaturePyramid(ChannelMapper):
    """One map -> several levels. Four levels have 2, 1, 1/2 and 1/4 of the map's size.

    Args:
        in_channels: Of the backbone's maps, of which the last is read.
        num_outs: The number of levels.
        options: ChannelMapper's others.
    """

    @checked()
    def __init__(self, in_channels: Sequence[Count], num_outs: Count = 4, **options: Any) -> None:
        if not in_channels:
            raise wrong(path_of(self), "in_channels", in_channels, "the channels of a map or more")
        width, finest = in_channels[-1], max(1, num_outs - 3)
        doublings = range(finest, finest - num_outs, -1)
        super().__init__([width >> max(0, count) for count in doublings], **options)
        self.resamplers = nn.ModuleList(_resampler(width, count) for count in doublings)

    def forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return super().forward([resample(inputs[-1]) for resample in self.resamplers])
