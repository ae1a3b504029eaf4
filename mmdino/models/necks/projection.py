"""The neck of RT-DETR and D-FINE."""

from collections.abc import Sequence

from torch import Tensor, nn

from mmdino.config.options import Count, Options, checked
from mmdino.models.backbones.conv_norm import ConvNorm
from mmdino.registry import MODELS


@MODELS.register_module()
class ChannelProjection(nn.Module):
    """A 1x1 convolution and a norm for each map. Unlike ChannelMapper's, these fold into one.

    Args:
        in_channels: Of each map. If omitted, they follow from the backbone.
        out_channels: Of every map that it gives.
        norm_cfg: mmcv's description of the norm; by default a batch norm.
    """

    @checked()
    def __init__(
        self, in_channels: Sequence[Count], out_channels: Count, norm_cfg: Options | None = None
    ) -> None:
        super().__init__()
        convs = (ConvNorm(width, out_channels, norm_cfg=norm_cfg) for width in in_channels)
        self.convs = nn.ModuleList(convs)

    def forward(self, maps: Sequence[Tensor]) -> tuple[Tensor, ...]:
        if len(maps) != len(self.convs):
            raise ValueError(f"It has channels for {len(self.convs)} maps, and got {len(maps)}.")
        return tuple(conv(level) for conv, level in zip(self.convs, maps, strict=True))
