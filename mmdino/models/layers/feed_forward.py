"""The two kinds of MLP."""

from collections.abc import Callable
from itertools import pairwise
from types import NoneType
from typing import Annotated, Any, ClassVar, TypeVar

import torch
from mmcv.cnn import build_activation_layer
from mmcv.cnn.bricks.scale import LayerScale
from torch import Tensor, nn

from mmdino.config.options import Amount, Bounds, Count, Options, Share, checked
from mmdino.config.slots import StockSlot
from mmdino.models.backbones.convolution import Activation, activate
from mmdino.models.layers.dropout import (
    Dropout,
    in_series,
    is_quick,
    linear_relu_dropout,
    probability_in,
)
from mmdino.models.layers.linear import Linear, linear
from mmdino.registry import MODELS
from mmdino.utils.plain import Plain

# Modules that treat each row of their input alone, and alike.
ROWWISE = (
    *(nn.Sequential, nn.ModuleList, nn.Identity, nn.Linear, Linear, nn.LayerNorm, nn.Dropout),
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.GELU, nn.SiLU, nn.ELU, LayerScale, Dropout),
)
_is_linear = Plain(Linear)

Module = TypeVar("Module", bound=nn.Module)


def with_xavier(module: Module) -> Module:
    """The papers start every matrix of the transformer from Xavier's uniform distribution."""
    for parameter in module.parameters():
        if parameter.dim() > 1:
            nn.init.xavier_uniform_(parameter)
    return module


class MLP(nn.Module):
    """Linear layers with an activation between them.

    Args:
        widths: Of the input, of each hidden layer, and of the output.
        activation: "ReLU" or "SiLU".
    """

    def __init__(self, *widths: int, activation: Activation = "ReLU") -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(*pair) for pair in pairwise(widths))
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = activate(layer(x), self.activation, in_place=_is_linear(layer))
        return last(x)


@MODELS.register_module()
class FeedForward(nn.Module):
    """A transformer layer's MLP, without the residual: (..., E) -> (..., E).

    Args:
        embed_dims: The model's width, E.
        feedforward_channels: The hidden width.
        num_fcs: The number of linear layers.
        ffn_drop: The dropout after each of them.
        activation: Makes the activation from `act_cfg`.
        dropout_layer: A further dropout of the output, as `dict(type="Dropout", drop_prob=0.1)`.
        layer_scale_init_value: Above 0, each output channel has a learned scale that starts here.
        add_identity: Whether the layer around it adds the residual.
        xavier: Whether the matrices start from Xavier's distribution, and not from torch's own.
    """

    slots: ClassVar[dict[str, Any]] = {
        "activation": StockSlot(
            "act_cfg",
            lambda config, _: build_activation_layer(config),
            {"type": "ReLU", "inplace": True},
            fact="mlp_activation",
        )
    }

    @checked(init_cfg=NoneType)
    def __init__(
        self,
        embed_dims: Count,
        feedforward_channels: Count = 1024,
        num_fcs: Annotated[int, Bounds(2)] = 2,
        ffn_drop: Share = 0.0,
        activation: Callable[[], nn.Module] = nn.ReLU,
        dropout_layer: Options | None = None,
        layer_scale_init_value: Amount = 0.0,
        add_identity: bool = True,
        xavier: bool = True,
    ) -> None:
        super().__init__()
        self.feedforward_channels, self.add_identity = feedforward_channels, add_identity
        widths = [embed_dims] + [feedforward_channels] * (num_fcs - 1)
        start: Any = with_xavier if xavier else lambda layer: layer
        hidden = [
            nn.Sequential(start(Linear(*pair)), activation(), *_dropout(ffn_drop))
            for pair in pairwise(widths)
        ]
        last = start(Linear(widths[-1], embed_dims))
        last_drop = in_series(ffn_drop, probability_in(dropout_layer, self))
        self.layers = nn.Sequential(*hidden, last, *_dropout(last_drop))
        scale = layer_scale_init_value
        self.gamma2 = LayerScale(embed_dims, scale=scale) if scale else None

    def forward(self, x: Tensor) -> Tensor:
        if is_rowwise(self.layers) and type(self.layers) is nn.Sequential:
            # On a 3-D input a linear layer returns a view, whose in-place ReLU costs copies.
            x = self._rows(x) if x.dim() == 2 else self._rows(x.flatten(0, -2)).view_as(x)
        else:
            x = self.layers(x)
        return x if self.gamma2 is None else self.gamma2(x)

    def _rows(self, x: Tensor) -> Tensor:
        for block in self.layers:
            match list(block) if type(block) is nn.Sequential else None:
                case [Linear(bias=Tensor()) as first, nn.ReLU(), Dropout(training=True, p=p)] if (
                    is_quick(x, p)
                ):
                    x = linear_relu_dropout(x, first, p)
                case [Linear() as first, nn.ReLU(), *rest]:
                    x = linear(x, first.matrix(), first.bias, relu=True)
                    for layer in rest:
                        x = layer(x)
                case _:
                    x = block(x)
        return x


is_rowwise = Plain(*ROWWISE, MLP, FeedForward)


def each_layer(module: nn.Module, hidden: Tensor) -> Tensor:
    """`module` of each decoder layer's (B, Q, E) part of `hidden`."""
    return module(hidden) if is_rowwise(module) else torch.stack(list(map(module, hidden)))


def _dropout(probability: float) -> list[nn.Module]:
    return [Dropout(probability)] if probability else []
