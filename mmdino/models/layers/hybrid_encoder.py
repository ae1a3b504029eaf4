"""The encoder of RT-DETR and D-FINE."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor, nn

from mmdino.config.options import Bounds, Count, Options, checked, path_of, wrong
from mmdino.config.slots import Slot
from mmdino.errors import InputError
from mmdino.models.backbones.conv_norm import ConvNorm
from mmdino.models.layers.dense_attention import DenseAttention, padding_bias
from mmdino.models.layers.dense_encoder import DenseEncoderLayer
from mmdino.models.layers.feed_forward import FeedForward, with_xavier
from mmdino.models.layers.fusion import CSPBlock, GELANBlock
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.layers.stack import Encoder, Factory, layer_slot
from mmdino.registry import MODELS
from mmdino.utils.runtime import is_compiling


@MODELS.register_module()
class HybridEncoderLayer(DenseEncoderLayer):
    """A dense layer whose matrices start as torch's own do. Takes Layer's arguments."""

    slots: ClassVar[dict[str, Any]] = DenseEncoderLayer.slots | {
        "self_attn": Slot(DenseAttention, key="self_attn_cfg", defaults={"xavier": False}),
        "ffn": Slot(FeedForward, key="ffn_cfg", defaults={"xavier": False}),
    }


def grid_encoding(level: Tensor, temperature: float) -> Tensor:
    """(height * width, E) for a (B, E, height, width) map: of each cell's row, then its column."""
    _, channels, height, width = level.shape
    count = partial(torch.arange, device=level.device, dtype=torch.float32)
    frequencies = temperature ** (count(channels // 4) / -(channels // 4))
    angles = (count(side)[:, None] * frequencies for side in (height, width))
    rows, columns = (torch.cat([angle.sin(), angle.cos()], 1) for angle in angles)
    halves = rows[:, None].expand(-1, width, -1), columns.expand(height, -1, -1)
    return torch.cat(halves, 2).flatten(0, 1).to(level.dtype)


@MODELS.register_module()
class HybridEncoder(Encoder):
    """Attention within the coarsest level, then convolutions down the pyramid and up again.

    Args:
        layer: Builds an attention layer from `layer_cfg`. Its activation is GELU by default.
        embed_dims: The model's width, E, which the output has.
        num_levels: The pyramid's levels, L.
        num_layers: Of attention.
        hidden_dims: Its own width, which the neck must give; by default E.
        fusion: The block that mixes two levels: RT-DETR's "CSP" or D-FINE's "GELAN".
        fusion_channels: The inner width of that block; by default half its own.
        fusion_units: The RepVGG units in a row inside it.
        project: Whether a 1x1 convolution ends each level. One always does if the widths differ.
        temperature: Of the positional encoding.
        transposed_grid: Whether the cells, in their order, get the positions of a map with height
            and width exchanged. The authors' code does so, which matters only on rectangles.
        norm_cfg: mmcv's description of the convolutions' norms; by default batch norms.
        stack: Stack's other arguments.
    """

    slots = layer_slot(HybridEncoderLayer, DenseEncoderLayer)
    reads_positions = False

    @checked()
    def __init__(
        self,
        layer: Factory,
        embed_dims: Count,
        num_levels: Count,
        num_layers: Count = 1,
        hidden_dims: Count | None = None,
        fusion: Literal["CSP", "GELAN"] = "GELAN",
        fusion_channels: Count | None = None,
        fusion_units: Count = 1,
        project: bool = False,
        temperature: Annotated[float, Bounds(1e-6)] = 10000,
        transposed_grid: bool = False,
        norm_cfg: Options | None = None,
        **stack: Any,
    ) -> None:
        self.input_dims = width = hidden_dims or embed_dims
        if width % 4:
            raise wrong(path_of(self), "hidden_dims", width, "a multiple of 4")
        layer = partial(layer, embed_dims=width, mlp_activation="GELU")
        super().__init__(layer=layer, num_layers=num_layers, **stack)
        self.temperature, self.transposed_grid = temperature, transposed_grid
        linear = partial(ConvNorm, norm_cfg=norm_cfg)
        conv = partial(linear, activation="SiLU")
        kind = CSPBlock if fusion == "CSP" else GELANBlock
        block = partial(kind, 2 * width, width, fusion_channels or width // 2, fusion_units, conv)

        def halving() -> nn.Module:
            if fusion == "CSP":
                return conv(width, width, 3, stride=2)
            return nn.Sequential(linear(width, width), linear(width, width, 3, 2, groups=width))

        lateral = partial(conv if fusion == "CSP" else linear, width, width)
        self.lateral_convs, self.fpn_blocks, self.downsample_convs, self.pan_blocks = (
            nn.ModuleList(make() for _ in range(num_levels - 1))
            for make in (lateral, block, halving, block)
        )
        projections = num_levels * (project or width != embed_dims)
        outputs = (with_xavier(linear(width, embed_dims)) for _ in range(projections))
        self.output_convs = nn.ModuleList(outputs)

    def _attend(self, level: Tensor, pyramid: Pyramid) -> Tensor:
        tokens = level.flatten(2).transpose(1, 2)
        grid = level.transpose(2, 3) if self.transposed_grid else level
        positions = grid_encoding(grid, self.temperature)
        bias = padding_bias(pyramid, tokens, last=tokens.shape[1])
        for index in range(self.num_layers):
            tokens = self.run_layer(index, tokens, positions, bias)
        return tokens.unflatten(1, level.shape[2:]).permute(0, 3, 1, 2)

    def forward(self, pyramid: Pyramid) -> Pyramid:
        *finer, coarsest = pyramid.to_maps()
        x, laterals = self._attend(coarsest, pyramid), []
        for lateral, block in zip(self.lateral_convs, self.fpn_blocks, strict=True):
            laterals.append(lateral(x))
            x = block(
                finer.pop().contiguous(memory_format=torch.channels_last), coarser=laterals[-1]
            )
        maps = [x]
        for halve, block in zip(self.downsample_convs, self.pan_blocks, strict=True):
            maps.append(block(_fitted(halve(maps[-1]), laterals[-1]), laterals.pop()))
        if self.output_convs:
            maps = [conv(level) for conv, level in zip(self.output_convs, maps, strict=True)]
        return pyramid.with_maps(maps)


def _fitted(halved: Tensor, like: Tensor) -> Tensor:
    """Halving rounds an odd side up, and some backbones, such as ConvNeXt, round it down."""
    if is_compiling():
        return halved
    if not all(0 <= a - b <= 1 for a, b in zip(halved.shape[2:], like.shape[2:], strict=True)):
        raise InputError(
            "HybridEncoder needs each level to be half the size of the one before, but a map that "
            f"halves to {tuple(halved.shape[2:])} is followed by one of {tuple(like.shape[2:])}. "
            "See model.backbone.out_indices."
        )
    return halved[..., : like.shape[2], : like.shape[3]]
