"""Attention of every query to every key, through PyTorch's fused kernel."""

from types import NoneType
from typing import Any, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.config.options import Count, Options, Share, checked, path_of, wrong
from mmdino.models.layers.dropout import in_series, probability_in
from mmdino.models.layers.feed_forward import with_xavier
from mmdino.models.layers.linear import linear
from mmdino.models.layers.pyramid import Pyramid
from mmdino.registry import MODELS
from mmdino.utils.plain import Plain
from mmdino.utils.runtime import autocast_like, torch_is_at_least

_MAY_CHOOSE_CUDNN = torch_is_at_least("2.5")
_is_plain = Plain(nn.MultiheadAttention)


class Memory(NamedTuple):
    """The encoder's output as a padded batch, for dense cross-attention."""

    tokens: Tensor  # (B, S, E)
    positions: Tensor  # (B, S, E)
    bias: Tensor | None  # (B, 1, 1, S): hides the padding

    @classmethod
    def of(cls, pyramid: Pyramid) -> "Memory":
        assert pyramid.positions is not None
        tokens, positions = (
            autocast_like(pyramid.pad(x)) for x in (pyramid.tokens, pyramid.positions)
        )
        return cls(tokens, positions, padding_bias(pyramid, tokens))


def padding_bias(pyramid: Pyramid, like: Tensor, last: int = 0) -> Tensor | None:
    """(B, 1, 1, S), or None if nothing is padded. With `last`, of only so many cells."""
    if pyramid.unpadded is None:
        return None
    return as_bias(~pyramid.unpadded[:, None, None, -last:], autocast_like(like[:0]))


def check_heads(attention: nn.Module, width: int, heads: int) -> None:
    if width % heads:
        raise wrong(path_of(attention), "num_heads", heads, f"a divisor of the width, {width}")


def as_bias(blocked: Tensor | None, like: Tensor) -> Tensor | None:
    """A mask as the numbers that attention adds, made once and not in each layer."""
    if blocked is None:
        return None
    # CUDA's kernel copies a bias whose rows are not aligned to 16 numbers.
    keys = blocked.shape[-1]
    bias = like.new_zeros(*blocked.shape[:-1], keys + -keys % 16)[..., :keys]
    return bias.masked_fill_(blocked, -torch.inf)


def fused_attention(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, dropout: float = 0.0
) -> Tensor:
    """Any of torch's kernels but cuDNN's, which plans for 120 ms at each new length."""
    if not _MAY_CHOOSE_CUDNN:
        return F.scaled_dot_product_attention(query, key, value, bias, dropout)
    kinds = nn.attention.SDPBackend
    with nn.attention.sdpa_kernel([kinds.FLASH_ATTENTION, kinds.EFFICIENT_ATTENTION, kinds.MATH]):
        return F.scaled_dot_product_attention(query, key, value, bias, dropout)


class HeadMixer(nn.Module):
    """What the dense kinds share: all that follows the projection of queries, keys and values."""

    def __init__(
        self, width: int, heads: int, weight_dropout: float, output_dropout: float
    ) -> None:
        super().__init__()
        check_heads(self, width, heads)
        self.embed_dims, self.num_heads = width, heads
        self.weight_dropout, self.output_dropout = weight_dropout, output_dropout

    def split(self, x: Tensor) -> Tensor:
        """(B, Q, E) -> (B, H, Q, D)."""
        return x.unflatten(2, (self.num_heads, -1)).transpose(1, 2)

    def mix(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, output: nn.Module
    ) -> Tensor:
        dropout = self.weight_dropout if self.training else 0.0
        mixed = fused_attention(query, key, value, bias, dropout)
        mixed = output(mixed.transpose(1, 2).flatten(2))
        return F.dropout(mixed, self.output_dropout, self.training)


@MODELS.register_module()
class DenseAttention(HeadMixer):
    """Multi-head attention, with the options and the parameters of mmcv's MultiheadAttention.

    Args:
        embed_dims: The model's width, E.
        num_heads: H.
        attn_drop: The dropout of the attention weights.
        proj_drop: The dropout of the output.
        dropout_layer: A further dropout of the output, as `dict(type="Dropout", drop_prob=0.1)`.
        dropout: Takes the place of both `attn_drop` and `dropout_layer`.
        xavier: Whether the output's matrix starts from Xavier's distribution, as the others do.
    """

    @checked(batch_first=Literal[True], init_cfg=NoneType)
    def __init__(
        self,
        embed_dims: Count,
        num_heads: Count = 8,
        attn_drop: Share = 0.0,
        proj_drop: Share = 0.0,
        dropout_layer: Options | None = None,
        dropout: Share | None = None,
        xavier: bool = True,
    ) -> None:
        on_residual = probability_in(dropout_layer, self)
        if dropout is not None:
            attn_drop = on_residual = dropout
        super().__init__(embed_dims, num_heads, attn_drop, in_series(proj_drop, on_residual))
        self.attn = nn.MultiheadAttention(embed_dims, num_heads, attn_drop)
        if xavier:
            with_xavier(self.attn)

    def _is_as_built(self) -> bool:
        """Whether `attn` only holds parameters. Its `out_proj` is called in any case."""
        attn = self.attn
        return (
            _is_plain.itself(attn)
            and (attn.num_heads, attn.dropout) == (self.num_heads, self.weight_dropout)
            and attn.in_proj_weight is not None
            and attn.in_proj_bias is not None
            and attn.bias_k is None
            and not attn.add_zero_attn
        )

    def _by_module(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        """`attn`, called with the arguments that mmcv gives it."""
        masks: dict[str, Any] = {"attn_mask": None, "key_padding_mask": None}
        if bias is not None:
            bias = bias.to(query.dtype)
            masks |= {"attn_mask": bias} if bias.dim() == 2 else {"key_padding_mask": bias[:, 0, 0]}
        images = 0 if getattr(self.attn, "batch_first", False) else 1
        query, key, value = (x.movedim(0, images) for x in (query, key, value))
        mixed = self.attn(query=query, key=key, value=value, **masks)[0].movedim(images, 0)
        return F.dropout(mixed, self.output_dropout, self.training)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        """(B, Q, E) queries, (B, S, E) keys and values, and a bias for the weights -> (B, Q, E)."""
        if not self._is_as_built():
            return self._by_module(query, key, value, bias)
        weight, shift, width = self.attn.in_proj_weight, self.attn.in_proj_bias, self.embed_dims
        if query is key:
            (w_qk, w_v), (b_qk, b_v) = weight.split(2 * width), shift.split(2 * width)
            query, key = linear(query, w_qk, b_qk).chunk(2, -1)
        else:
            (w_q, w_k, w_v), (b_q, b_k, b_v) = weight.chunk(3), shift.chunk(3)
            query, key = linear(query, w_q, b_q), linear(key, w_k, b_k)
        value = linear(value, w_v, b_v)
        heads = self.split(query), self.split(key), self.split(value)
        return self.mix(*heads, bias, self.attn.out_proj)
