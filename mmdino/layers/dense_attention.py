"""Attention of every query to every key, through PyTorch's fused kernel."""

from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.layers.linear import linear
from mmdino.layers.options import DenseOptions
from mmdino.plain import Plain
from mmdino.runtime import torch_is_at_least

_MAY_CHOOSE_CUDNN = torch_is_at_least("2.5")
_is_plain = Plain(nn.MultiheadAttention)


class Memory(NamedTuple):
    """A dense encoder's output."""

    tokens: Tensor  # (B, S, E)
    positions: Tensor  # (B, S, E)
    bias: Tensor | None  # (B, 1, 1, S): hides the padding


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

    def __init__(self, options: DenseOptions) -> None:
        super().__init__()
        self.options = options

    def split(self, x: Tensor) -> Tensor:
        """(B, Q, E) -> (B, H, Q, D)."""
        return x.unflatten(2, (self.options.heads, -1)).transpose(1, 2)

    def mix(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None, output: nn.Module
    ) -> Tensor:
        dropout = self.options.weight_dropout if self.training else 0.0
        mixed = fused_attention(query, key, value, bias, dropout)
        mixed = output(mixed.transpose(1, 2).flatten(2))
        return F.dropout(mixed, self.options.output_dropout, self.training)


class DenseAttention(HeadMixer):
    def __init__(self, options: DenseOptions) -> None:
        super().__init__(options)
        self.attn = nn.MultiheadAttention(options.width, options.heads, options.weight_dropout)

    def _is_as_built(self) -> bool:
        """Whether `attn` only holds parameters. Its `out_proj` is called in any case."""
        attn, options = self.attn, self.options
        return (
            _is_plain.itself(attn)
            and (attn.num_heads, attn.dropout) == (options.heads, options.weight_dropout)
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
        return F.dropout(mixed, self.options.output_dropout, self.training)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None) -> Tensor:
        if not self._is_as_built():
            return self._by_module(query, key, value, bias)
        weight, shift, width = self.attn.in_proj_weight, self.attn.in_proj_bias, self.options.width
        if query is key:
            (w_qk, w_v), (b_qk, b_v) = weight.split(2 * width), shift.split(2 * width)
            query, key = linear(query, w_qk, b_qk).chunk(2, -1)
        else:
            (w_q, w_k, w_v), (b_q, b_k, b_v) = weight.chunk(3), shift.chunk(3)
            query, key = linear(query, w_q, b_q), linear(key, w_k, b_k)
        value = linear(value, w_v, b_v)
        heads = self.split(query), self.split(key), self.split(value)
        return self.mix(*heads, bias, self.attn.out_proj)
