"""mmdet's ResNets with their frozen batch norms folded into the convolutions, channels last.

The folding is redone in every pass, unless the weights are fixed: a copy could go stale.
"""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from mmdet.models.backbones import resnet, resnext
from mmdet.models.layers import ResLayer
from torch import Tensor, nn

from mmdino.models.backbones.convolution import convolved, rectified
from mmdino.models.backbones.dilated import ResNetDC5
from mmdino.models.backbones.resnet_vd import ResNetVd
from mmdino.utils.fixed_weights import kept
from mmdino.utils.plain import Plain
from mmdino.utils.runtime import is_eager_cpu, lowered

NETWORKS = {resnet.ResNet, resnet.ResNetV1d, resnext.ResNeXt, ResNetDC5, ResNetVd}
STAGES = {ResLayer, nn.Sequential}
BLOCKS = {resnet.BasicBlock, resnet.Bottleneck, resnext.Bottleneck}
NORMS = {nn.BatchNorm2d, nn.SyncBatchNorm}
SMALL_MAP = 2  # a map is small if it has this many times fewer numbers than its weight
is_plain = Plain(
    *NETWORKS, *STAGES, *BLOCKS, *NORMS, nn.Conv2d, nn.ReLU, nn.MaxPool2d, nn.AvgPool2d
)


class _Unit(NamedTuple):
    """A convolution and the frozen batch norm that follows it."""

    conv: Any
    norm: Any


class _Block(NamedTuple):
    units: list[_Unit]
    shortcut: list[Any] | None  # units and other modules; None for the identity


class _Plan(NamedTuple):
    stem: list[Any]  # without its last ReLU and its pooling
    stages: list[list[_Block]]
    norms: list[Any]


class _NotFoldableError(Exception):
    pass


def _require(condition: bool) -> None:
    if not condition:
        raise _NotFoldableError


def _plan(network: Any) -> _Plan:
    """Read the network as mmdet's `forward` runs it. Each module must be of its place's kind."""
    norms = []

    def unit(conv: Any, norm: Any) -> _Unit:
        _require(type(conv) is nn.Conv2d and type(norm) in NORMS and not norm.training)
        _require(norm.affine and norm.track_running_stats and norm.bias is not None)
        norms.append(norm)
        return _Unit(conv, norm)

    def chain(modules: Iterable[Any]) -> list[Any]:
        steps: list[Any] = []
        for module in modules:
            is_norm = type(module) in NORMS
            steps.append(unit(steps.pop(), module) if steps and is_norm else module)
        _require(bool(steps) and isinstance(steps[-1], _Unit))  # so its output is ours to overwrite
        return steps

    def block(own: Any) -> _Block:
        _require(type(own) in BLOCKS and type(own.relu) is nn.ReLU and not own.with_cp)
        units = [unit(own.conv1, own.norm1), unit(own.conv2, own.norm2)]
        if type(own) is not resnet.BasicBlock:
            _require(not own.with_plugins)
            units.append(unit(own.conv3, own.norm3))
        if own.downsample is None:
            return _Block(units, None)
        _require(type(own.downsample) is nn.Sequential)
        return _Block(units, chain(own.downsample))

    _require(type(network) in NETWORKS and is_plain(network))
    if network.deep_stem:
        _require(type(network.stem) is nn.Sequential and len(network.stem) > 0)
        *stem, relu = network.stem
    else:
        *stem, relu = network.conv1, network.norm1, network.relu
    _require(type(relu) is nn.ReLU and type(network.maxpool) is nn.MaxPool2d)
    stages = [getattr(network, name) for name in network.res_layers]
    _require(all(type(stage) in STAGES for stage in stages))
    plan = _Plan(chain(stem), [list(map(block, stage)) for stage in stages], norms)
    # A block overwrites an input that is its own shortcut, which must not be a stage's output.
    _require(all(stage and stage[0].shortcut for stage in plan.stages[1:]))
    _require(len({norm.eps for norm in norms}) == 1)
    first = plan.stem[-1]
    _require(first.norm.weight.dtype == first.conv.weight.dtype)  # half models keep float32 norms
    return plan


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

    @kept
    def parameters(self, unit: _Unit) -> tuple[Tensor, Tensor]:
        weight, (scale, shift) = unit.conv.weight, self.terms[unit.norm]
        if unit.conv.bias is not None:
            shift = shift.addcmul(unit.conv.bias, scale.flatten())
        if unit.conv.kernel_size == (1, 1):
            # As a matrix, its gradient gets the weight's own strides, as fused optimisers ask.
            return lowered(weight.flatten(1) * scale.flatten(1)), shift
        # The convolution would otherwise copy its weight into this layout in both passes.
        return lowered(weight.contiguous(memory_format=torch.channels_last) * scale), shift

    def unit(self, x: Tensor, unit: _Unit, shortcut: Tensor | None = None) -> Tensor:
        """With its ReLU."""
        conv = unit.conv
        cells = x.numel() // x.shape[1]
        is_trained = conv.weight.requires_grad and torch.is_grad_enabled()
        if not (is_trained and is_eager_cpu(x) and SMALL_MAP * cells < conv.weight[0].numel()):
            return rectified(x, *self.parameters(unit), conv, shortcut)
        # On a small map, scaling the result costs less than scaling the weight and its gradient.
        weight = conv.weight.flatten(1)
        if conv.kernel_size != (1, 1):
            kind = lowered(weight[:0]).dtype
            weight = weight.view_as(conv.weight).to(kind, memory_format=torch.channels_last)
        x, (scale, shift) = convolved(x, weight, conv.bias, conv), self.terms[unit.norm]
        x = torch.addcmul(shift[:, None, None], x, scale[..., 0])
        return lowered(x if shortcut is None else x.add_(shortcut)).relu_()

    def chain(self, x: Tensor, steps: Iterable[Any]) -> Tensor:
        for step in steps:
            is_unit = isinstance(step, _Unit)
            x = convolved(x, *self.parameters(step), step.conv) if is_unit else step(x)
        return x

    def block(self, x: Tensor, block: _Block) -> Tensor:
        shortcut = x if block.shortcut is None else self.chain(x, block.shortcut)
        *first, last = block.units
        for unit in first:
            x = self.unit(x, unit)
        return self.unit(x, last, shortcut)


@kept
def _folding_of(network: Any) -> tuple[_Plan, _Folding] | None:
    try:
        plan = _plan(network)
    except _NotFoldableError:
        return None
    return plan, _Folding(plan.norms)


def _is_wide_resnet(network: Any) -> bool:
    """Those whose norms train are faster with the channels last too, unless oneDNN faults.

    It does so on the gradient of a narrow, strided 1x1 convolution.
    """
    return type(network) in NETWORKS and network.base_channels >= 16 and is_plain(network)


def run_backbone(network: Any, images: Tensor, any_layout: bool = True) -> Sequence[Tensor]:
    """The same maps as `network(images)`, which is what any other backbone gets.

    With `any_layout`, the maps may have their channels last in memory.
    """
    folded = _folding_of(network)
    if folded is None and any_layout and _is_wide_resnet(network):
        images = images.contiguous(memory_format=torch.channels_last)
    if folded is None:
        return network(images)
    (plan, folding), maps = folded, []
    x = folding.chain(images.contiguous(memory_format=torch.channels_last), plan.stem)
    # The stem's last ReLU follows the pooling, where it gives the same on a quarter of the cells.
    x = network.maxpool(x).relu_()
    for index, stage in enumerate(plan.stages):
        for block in stage:
            x = folding.block(x, block)
        if index in network.out_indices:
            maps.append(x if any_layout else x.contiguous())
    return tuple(maps)
