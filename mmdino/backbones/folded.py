"""mmdet's ResNets with their frozen batch norms folded into the convolutions, channels last.

The folding is redone in every pass, for a percent of its time. A cached copy could go stale:
EMAHook, for one, swaps weights through `.data`, which no version counter sees.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from mmdet.models.backbones import resnet, resnext
from mmdet.models.layers import ResLayer
from torch import Tensor, nn

from mmdino.backbones.convolution import convolved, rectified
from mmdino.backbones.dilated import ResNetDC5

NETWORKS = {resnet.ResNet, resnet.ResNetV1d, resnext.ResNeXt, ResNetDC5}
BLOCKS = {resnet.BasicBlock, resnet.Bottleneck, resnext.Bottleneck}
NORMS = {nn.BatchNorm2d, nn.SyncBatchNorm}
OTHERS = {nn.Conv2d, nn.ReLU, nn.MaxPool2d, nn.AvgPool2d, nn.Sequential, ResLayer}
KNOWN = NETWORKS | BLOCKS | NORMS | OTHERS


def _frozen_norms(network: nn.Module) -> list[Any] | None:
    """None if anything could tell the difference: another module or `forward`, or a hook."""
    norms, waiting = [], [network]
    while waiting:
        module: Any = waiting.pop()
        kind = type(module)
        if kind not in KNOWN or module._forward_hooks or module._forward_pre_hooks:
            return None
        if module._backward_hooks or "forward" in vars(module) or vars(module).get("with_cp"):
            return None
        if kind in NORMS:
            if module.training or not (module.affine and module.track_running_stats):
                return None
            norms.append(module)
        waiting.extend(module._modules.values())
    return norms if len({norm.eps for norm in norms}) == 1 else None


class _Folding:
    def __init__(self, norms: Sequence[Any]) -> None:
        self.terms: dict[nn.Module, tuple[Tensor, Tensor]] = {}
        # Frozen norms go apart, or their stages would be drawn into the backward pass.
        for trained in {norm.weight.requires_grad for norm in norms}:
            self._fold([norm for norm in norms if norm.weight.requires_grad == trained])

    def _fold(self, norms: Sequence[Any]) -> None:
        gain, bias, mean, variance = (
            torch.cat([getattr(norm, name) for norm in norms])
            for name in ("weight", "bias", "running_mean", "running_var")
        )
        scale, widths = gain * (variance + norms[0].eps).rsqrt(), [n.num_features for n in norms]
        shifts = bias.addcmul(mean, scale, value=-1).split(widths)
        terms = zip(scale.view(-1, 1, 1, 1).split(widths), shifts, strict=True)
        self.terms.update(zip(norms, terms, strict=True))

    def parameters(self, conv: Any, norm: nn.Module) -> tuple[Tensor, Tensor]:
        scale, shift = self.terms[norm]
        if conv.bias is not None:
            shift = shift.addcmul(conv.bias, scale.flatten())
        # The convolution would otherwise copy its weight into this layout in both passes.
        return conv.weight.contiguous(memory_format=torch.channels_last) * scale, shift

    def chain(self, x: Tensor, modules: Iterable[nn.Module]) -> Tensor:
        for module, following in pairwise([*modules, None]):
            if isinstance(module, nn.Conv2d) and following is not None:
                x = convolved(x, *self.parameters(module, following), module)
            elif module is not None and module not in self.terms:
                x = module(x)
        return x

    def block(self, x: Tensor, block: Any) -> Tensor:
        """May overwrite `x`, but never a stage's output: the next stage's shortcut convolves."""
        units = [(block.conv1, block.norm1), (block.conv2, block.norm2)]
        if type(block) is not resnet.BasicBlock:
            units.append((block.conv3, block.norm3))
        shortcut = x if block.downsample is None else self.chain(x, block.downsample)
        for conv, norm in units:
            last = conv is units[-1][0]
            x = rectified(x, *self.parameters(conv, norm), conv, shortcut if last else None)
        return x


def run_backbone(network: Any, images: Tensor) -> Sequence[Tensor]:
    """The same maps as `network(images)`, which is what any other backbone gets."""
    norms = _frozen_norms(network)
    if norms is None:
        return network(images)
    folding, maps = _Folding(norms), []
    # The stem's last ReLU follows the pooling, where it gives the same on a quarter of the cells.
    stem = list(network.stem)[:-1] if network.deep_stem else [network.conv1, network.norm1]
    x = folding.chain(images.contiguous(memory_format=torch.channels_last), stem)
    x = network.maxpool(x).relu_()
    for index, name in enumerate(network.res_layers):
        for block in getattr(network, name):
            x = folding.block(x, block)
        if index in network.out_indices:
            maps.append(x)
    return tuple(maps)
