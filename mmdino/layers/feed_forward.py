"""The two kinds of perceptron."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from mmdino.layers.linear import Linear
from mmdino.layers.options import FeedForwardOptions
from mmdino.plain import Plain

# Modules that treat each row of their input alone, and alike.
ROWWISE = (
    *(nn.Sequential, nn.ModuleList, nn.Identity, nn.Linear, Linear, nn.LayerNorm, nn.Dropout),
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.GELU, nn.SiLU, nn.ELU),
)
_is_linear = Plain(Linear)


class MLP(nn.Module):
    """Linear layers of the given widths, with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Linear(*pair) for pair in pairwise(widths))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            x = layer(x).relu_() if _is_linear(layer) else layer(x).relu()
        return last(x)


class FeedForward(nn.Module):
    """A transformer layer's second half, without the residual."""

    def __init__(self, width: int, options: FeedForwardOptions) -> None:
        super().__init__()
        widths = [width] + [options.hidden_width] * (options.depth - 1)
        hidden = [
            nn.Sequential(Linear(*pair), options.activation(), *_dropout(options.dropout))
            for pair in pairwise(widths)
        ]
        self.layers = nn.Sequential(*hidden, Linear(widths[-1], width), *_dropout(options.dropout))

    def forward(self, x: Tensor) -> Tensor:
        if x.dim() == 2 or not is_rowwise(self.layers):
            return self.layers(x)
        # On a 3-D input a linear layer returns a view, whose in-place ReLU costs copies backward.
        return self.layers(x.flatten(0, -2)).view_as(x)


is_rowwise = Plain(*ROWWISE, MLP, FeedForward)


def each_layer(module: nn.Module, hidden: Tensor) -> Tensor:
    """`module` of each decoder layer's (B, Q, E) part of `hidden`."""
    return module(hidden) if is_rowwise(module) else torch.stack(list(map(module, hidden)))


def _dropout(probability: float) -> list[nn.Module]:
    return [nn.Dropout(probability)] if probability else []
