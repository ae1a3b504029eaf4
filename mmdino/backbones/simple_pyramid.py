"""A pyramid from a plain ViT's one map, as in ViTDet (arXiv 2203.16527)."""

from collections.abc import Sequence
from typing import Any

from mmdet.models import ChannelMapper
from torch import Tensor, nn

from mmdino.registry import MODELS
from mmdino.section import Section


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
    """Takes ChannelMapper's options. Four levels have 2, 1, 1/2 and 1/4 of the map's size."""

    def __init__(self, in_channels: Sequence[int], num_outs: int = 4, **options: Any) -> None:
        given = Section("model.neck", {"in_channels": in_channels, "num_outs": num_outs})
        given.count("num_outs")
        if not isinstance(in_channels, list | tuple) or not in_channels:
            raise given.error("in_channels", "a list of the channels of the backbone's maps")
        width, finest = in_channels[-1], max(1, num_outs - 3)
        doublings = range(finest, finest - num_outs, -1)
        super().__init__([width >> max(0, count) for count in doublings], **options)
        self.resamplers = nn.ModuleList(_resampler(width, count) for count in doublings)

    def forward(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        return super().forward([resample(inputs[-1]) for resample in self.resamplers])
