"""What all encoders and decoders share."""

from collections.abc import Callable
from functools import partial
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal

import torch
from mmcv.cnn import build_norm_layer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmdino.config.options import Bounds, Count, checked, path_of, wrong
from mmdino.config.slots import Slot, StockSlot
from mmdino.models.layers.feed_forward import FeedForward, is_rowwise
from mmdino.models.layers.pyramid import Pyramid
from mmdino.utils.runtime import is_eager_cpu

# Hidden numbers at a time on the CPU. Much larger buffers miss the cache, and the allocator takes
# each afresh from the system, whose page faults cost a third as much as the arithmetic.
PIECE = 6 << 20

Factory = Callable[..., nn.Module]


def _build_norm(config: dict[str, Any], width: int) -> nn.Module:
    norm = build_norm_layer(config, width)[1]
    if isinstance(norm, nn.GroupNorm) or hasattr(norm, "running_mean"):
        raise wrong(path_of(norm), "type", config["type"], "'LN', or a norm of the last axis")
    return norm


def norm_slot(key: str) -> StockSlot:
    return StockSlot(key, _build_norm, {"type": "LN"})


class Layer(nn.Module):
    """Self-attention, cross-attention if given, and an MLP, each with a residual and then a norm.

    Args:
        self_attn: Built from `self_attn_cfg`.
        ffn: Built from `ffn_cfg`.
        norm: Makes a norm from `norm_cfg`. `norms` has one for each of the other parts.
        cross_attn: Built from `cross_attn_cfg`, in a decoder's layer.
    """

    slots: ClassVar[dict[str, Any]] = {
        "ffn": Slot(FeedForward, key="ffn_cfg"),
        "norm": norm_slot("norm_cfg"),
    }

    @checked(init_cfg=NoneType)
    def __init__(
        self,
        self_attn: nn.Module,
        ffn: nn.Module,
        norm: Factory,
        cross_attn: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.self_attn = self_attn
        if cross_attn is not None:
            self.cross_attn = cross_attn
        self.ffn = ffn
        self.piece_rows = max(1, PIECE // getattr(ffn, "feedforward_channels", 1))
        self.norms = nn.ModuleList(norm() for _ in range(2 + (cross_attn is not None)))

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """All that follows the last attention: its residual and norm, then the MLP's."""
        rows = x.numel() // x.shape[-1]
        if not is_eager_cpu(x) or rows <= self.piece_rows or not is_rowwise(self.ffn, self.norms):
            return self._finish(x, attended)
        pieces = (part.flatten(0, -2).chunk(-(-rows // self.piece_rows)) for part in (x, attended))
        return torch.cat(list(map(self._finish, *pieces))).view_as(x)

    def _finish(self, x: Tensor, attended: Tensor) -> Tensor:
        *_, after_attention, last = self.norms
        return last(self.with_mlp(after_attention(x + attended)))

    def with_mlp(self, x: Tensor) -> Tensor:
        return x + self.ffn(x) if getattr(self.ffn, "add_identity", True) else self.ffn(x)


class Stack(nn.Module):
    """Layers in a row. Each layer initialises itself.

    Args:
        layer: Builds the layer with a given `index` from `layer_cfg`.
        num_layers: How many.
        num_cp: The first so many are run again in the backward pass, which saves memory.
    """

    @checked(init_cfg=NoneType, return_intermediate=Literal[True])
    def __init__(
        self, layer: Factory, num_layers: Count, num_cp: Annotated[int, Bounds(-1)] = -1
    ) -> None:
        super().__init__()
        if num_cp > num_layers:
            raise wrong(path_of(self), "num_cp", num_cp, f"at most num_layers, {num_layers}")
        self.layers = nn.ModuleList(layer(index=index) for index in range(num_layers))
        self.num_cp = num_cp

    @property
    def num_layers(self) -> int:
        return len(self.layers)

    def init_weights(self) -> None:
        """mmengine's own search for this method would stop at the first plain module."""
        _initialise_parts(self)

    def run_layer(self, index: int, *inputs: Any) -> Tensor:
        if index < self.num_cp and torch.is_grad_enabled():
            return checkpoint(self.layers[index], *inputs, use_reentrant=False)
        return self.layers[index](*inputs)


def _initialise_parts(module: nn.Module) -> None:
    for part in module.children():
        getattr(part, "init_weights", partial(_initialise_parts, part))()


class Encoder(Stack):
    """A pyramid -> the same pyramid with new tokens. Takes Stack's arguments."""

    def forward(self, pyramid: Pyramid) -> Pyramid:
        raise NotImplementedError


def layer_slot(default: type[Layer], family: type[Layer] | None = None) -> dict[str, Any]:
    """The `slots` of a stack whose layers are of this class, or else of this family."""
    return {"layer": Slot(default, key="layer_cfg", lazy=True, family=family)}


def attention_slots(self_attn: type, cross_attn: type | None = None) -> dict[str, Any]:
    """The `slots` of a layer whose attentions are of these classes."""
    kinds = {"self_attn": self_attn} | ({"cross_attn": cross_attn} if cross_attn else {})
    return Layer.slots | {name: Slot(kind, key=f"{name}_cfg") for name, kind in kinds.items()}
