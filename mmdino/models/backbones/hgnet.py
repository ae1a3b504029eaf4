"""PP-HGNetV2, the backbone of D-FINE.

timm has it too, but pads the stem's pooling with minus infinity. D-FINE's weights were trained with
zeros there, which gives other maps wherever a learned bias is negative.
"""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmdino.compat.torch_ops import BatchNorm
from mmdino.config.options import Bounds, Count, Options, checked, path_of, wrong
from mmdino.models.backbones.conv_norm import ConvNorm
from mmdino.models.backbones.joining import JoiningConvNorm
from mmdino.registry import MODELS
from mmdino.utils.runtime import is_eager_cpu


class Size(NamedTuple):
    stem: tuple[int, int]  # the inner and the output width
    units: int  # of a block
    inner: tuple[int, ...]  # each stage's width of a unit
    outputs: tuple[int, ...]
    blocks: tuple[int, ...]
    affine: bool  # whether a learned scale and bias follow each ReLU


SIZES = {
    "B0": Size((16, 16), 3, (16, 32, 64, 128), (64, 256, 512, 1024), (1, 1, 2, 1), True),
    "B1": Size((24, 32), 3, (32, 48, 96, 192), (64, 256, 512, 1024), (1, 1, 2, 1), True),
    "B2": Size((24, 32), 4, (32, 64, 128, 256), (96, 384, 768, 1536), (1, 1, 3, 1), True),
    "B3": Size((24, 32), 5, (32, 64, 128, 256), (128, 512, 1024, 2048), (1, 1, 3, 1), True),
    "B4": Size((32, 48), 6, (48, 96, 192, 384), (128, 512, 1024, 2048), (1, 1, 3, 1), False),
    "B5": Size((32, 64), 6, (64, 128, 256, 512), (128, 512, 1024, 2048), (1, 2, 5, 2), False),
    "B6": Size((48, 96), 6, (96, 192, 384, 768), (192, 512, 1024, 2048), (2, 3, 6, 3), False),
}
Conv = partial[ConvNorm]  # with the network's activation and norm


def _with_border(x: Tensor) -> Tensor:
    """One more row below and column on the right, so that a 2x2 window keeps the size."""
    return F.pad(x, (0, 1, 0, 1))


def _pooled(x: Tensor) -> Tensor:
    """The largest of each 2x2 window. The CPU's pooling also finds indices, for the gradient."""
    if x.requires_grad or not is_eager_cpu(x):
        return F.max_pool2d(x, 2, stride=1)
    rows = torch.maximum(x[:, :, :-1], x[:, :, 1:])
    return torch.maximum(rows[..., :-1], rows[..., 1:])


class Stem(nn.Module):
    """Images -> a map of stride 4."""

    def __init__(self, channels: int, inner: int, outputs: int, conv: Conv) -> None:
        super().__init__()
        self.stem1 = conv(channels, inner, 3, stride=2)
        self.stem2a, self.stem2b = conv(inner, inner // 2, 2), conv(inner // 2, inner, 2)
        self.stem3, self.stem4 = (
            JoiningConvNorm(2 * inner, inner, 3, stride=2, **conv.keywords),
            conv(inner, outputs),
        )

    def forward(self, images: Tensor) -> Tensor:
        x = _with_border(self.stem1(images))
        return self.stem4(self.stem3(_pooled(x), self.stem2b(_with_border(self.stem2a(x)))))


class LightUnit(nn.Module):
    """A 1x1 convolution, then a depthwise 5x5 one."""

    def __init__(self, inputs: int, outputs: int, conv: Conv) -> None:
        super().__init__()
        self.conv1 = conv(inputs, outputs, activation=None)
        self.conv2 = conv(outputs, outputs, 5, groups=outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.conv2(self.conv1(x))


class Block(nn.Module):
    """Units in a row. Two 1x1 convolutions then mix the input with every unit's output."""

    def __init__(self, inputs: int, stage: int, size: Size, is_first: bool, conv: Conv) -> None:
        super().__init__()
        inner, outputs = size.inner[stage], size.outputs[stage]
        unit: Any = partial(conv, kernel=3) if stage < 2 else partial(LightUnit, conv=conv)
        self.layers = nn.ModuleList(unit(inner if n else inputs, inner) for n in range(size.units))
        joined = inputs + size.units * inner
        self.aggregation = nn.Sequential(conv(joined, outputs // 2), conv(outputs // 2, outputs))
        self.has_residual = not is_first

    def forward(self, x: Tensor) -> Tensor:
        maps = [x]
        for layer in self.layers:
            maps.append(layer(maps[-1]))
        mixed = self.aggregation(torch.cat(maps, 1))
        return mixed + x if self.has_residual else mixed


class Stage(nn.Module):
    """Blocks, after a depthwise convolution that halves the map in all stages but the first."""

    def __init__(self, inputs: int, stage: int, size: Size, conv: Conv) -> None:
        super().__init__()
        self.downsample: nn.Module = nn.Identity()
        if stage:
            self.downsample = conv(inputs, inputs, 3, stride=2, groups=inputs, activation=None)
        widths = [inputs] + [size.outputs[stage]] * (size.blocks[stage] - 1)
        blocks = (Block(width, stage, size, not n, conv) for n, width in enumerate(widths))
        self.blocks = nn.Sequential(*blocks)

    def forward(self, x: Tensor) -> Tensor:
        return self.blocks(self.downsample(x))


@MODELS.register_module()
class HGNetV2(BaseModule):
    """(B, 3, height, width) images -> a tuple of maps. Its tensors have timm's names.

    Args:
        arch: The size.
        out_indices: The stages whose maps it gives. Stages 0 to 3 have strides 4 to 32.
        in_channels: Of the images.
        frozen_stages: From 0 up, the stem and so many stages are not trained.
        norm_cfg: mmcv's description of the norms.
        norm_eval: Whether batch norms keep their statistics in training.
        init_cfg: mmengine's.
    """

    @checked()
    def __init__(
        self,
        arch: Literal["B0", "B1", "B2", "B3", "B4", "B5", "B6"] = "B0",
        out_indices: Sequence[Annotated[int, Bounds(0, 3)]] = (1, 2, 3),
        in_channels: Count = 3,
        frozen_stages: Annotated[int, Bounds(-1, 4)] = -1,
        norm_cfg: Options | None = None,
        norm_eval: bool = False,
        init_cfg: Any = None,
    ) -> None:
        super().__init__(init_cfg)
        if not out_indices:
            raise wrong(path_of(self), "out_indices", out_indices, "at least one stage")
        size = SIZES[arch]
        conv = partial(ConvNorm, activation="ReLU", affine=size.affine, norm_cfg=norm_cfg)
        self.stem = Stem(in_channels, *size.stem, conv)
        inputs = [size.stem[1], *size.outputs][: max(out_indices) + 1]
        self.stages = nn.ModuleList(Stage(width, n, size, conv) for n, width in enumerate(inputs))
        self.out_indices, self.frozen_stages, self.norm_eval = out_indices, frozen_stages, norm_eval
        for part in self._frozen():
            part.requires_grad_(False)
        self.train()

    def _frozen(self) -> list[nn.Module]:
        return [self.stem, *self.stages][: self.frozen_stages + 1]

    def train(self, mode: bool = True) -> "HGNetV2":
        super().train(mode)
        norms = (m for m in self.modules() if self.norm_eval and isinstance(m, BatchNorm))
        for part in (*self._frozen(), *norms):
            part.eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        x, maps = self.stem(images.contiguous(memory_format=torch.channels_last)), []
        for stage in self.stages:
            maps.append(x := stage(x))
        return tuple(level for index, level in enumerate(maps) if index in self.out_indices)
