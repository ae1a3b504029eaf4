"""The decoder layer of Conditional DETR and DAB-DETR, which projects content and position apart."""

from types import NoneType
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mmdino.config.options import Count, Share, Whole, checked
from mmdino.models.layers.dense_attention import HeadMixer, Memory
from mmdino.models.layers.feed_forward import with_xavier
from mmdino.models.layers.linear import Linear
from mmdino.models.layers.stack import Layer, attention_slots
from mmdino.registry import MODELS


class ConditionalAttention(HeadMixer):
    """The projections that the two kinds share, in the order of mmdet's parameters."""

    @checked(batch_first=Literal[True], init_cfg=NoneType)
    def __init__(
        self,
        projections: list[str],
        /,
        embed_dims: Count,
        num_heads: Count = 8,
        attn_drop: Share = 0.0,
        proj_drop: Share = 0.0,
    ) -> None:
        super().__init__(embed_dims, num_heads, attn_drop, proj_drop)
        for name in (*projections, "out"):
            self.add_module(f"{name}_proj", with_xavier(Linear(embed_dims, embed_dims)))
        nn.init.zeros_(self.out_proj.bias)

    qcontent_proj: Linear
    qpos_proj: Linear
    kcontent_proj: Linear
    kpos_proj: Linear
    v_proj: Linear
    qpos_sine_proj: Linear
    out_proj: Linear


@MODELS.register_module()
class ConditionalSelfAttention(ConditionalAttention):
    """Queries attend to each other.

    Args:
        attention: `embed_dims`, `num_heads`, and the dropouts `attn_drop` and `proj_drop`.
    """

    @checked(cross_attn=Literal[False], keep_query_pos=bool)
    def __init__(self, **attention: Any) -> None:
        super().__init__(["qcontent", "qpos", "kcontent", "kpos", "v"], **attention)

    def forward(self, content: Tensor, positions: Tensor, bias: Tensor | None) -> Tensor:
        """(B, Q, E) content and encodings, and a (Q, Q) bias -> (B, Q, E)."""
        query = self.qcontent_proj(content) + self.qpos_proj(positions)
        key = self.kcontent_proj(content) + self.kpos_proj(positions)
        heads = self.split(query), self.split(key), self.split(self.v_proj(content))
        return self.mix(*heads, bias, self.out_proj)


@MODELS.register_module()
class ConditionalCrossAttention(ConditionalAttention):
    """Half of each head compares content, and the other half positions.

    Args:
        index: Of the layer. The first also adds the queries' encodings to their content.
        keep_query_pos: Whether the later layers do so too.
        attention: `embed_dims`, `num_heads`, and the dropouts `attn_drop` and `proj_drop`.
    """

    @checked(cross_attn=Literal[True])
    def __init__(self, index: Whole = 0, keep_query_pos: bool = False, **attention: Any) -> None:
        own = ["qpos"] if index == 0 or keep_query_pos else []
        super().__init__(["qcontent", *own, "kcontent", "kpos", "v", "qpos_sine"], **attention)

    def forward(
        self, content: Tensor, positions: Tensor, centres: Tensor, memory: Memory
    ) -> Tensor:
        """(B, Q, E) content, encodings, and sine encodings of the anchors' centres -> (B, Q, E)."""
        query, key = self.qcontent_proj(content), self.kcontent_proj(memory.tokens)
        key_positions = self.kpos_proj(memory.positions)
        if hasattr(self, "qpos_proj"):
            query, key = query + self.qpos_proj(positions), key + key_positions
        query = torch.cat([self.split(query), self.split(self.qpos_sine_proj(centres))], -1)
        key = torch.cat([self.split(key), self.split(key_positions)], -1)
        value = self.split(self.v_proj(memory.tokens))
        return self.mix(query, key, value, memory.bias, self.out_proj)


@MODELS.register_module()
class ConditionalDecoderLayer(Layer):
    """Conditional self-attention, then conditional cross-attention. Takes Layer's arguments."""

    slots = attention_slots(ConditionalSelfAttention, ConditionalCrossAttention)

    def forward(
        self,
        content: Tensor,
        positions: Tensor,
        centres: Tensor,
        bias: Tensor | None,
        memory: Memory,
    ) -> Tensor:
        """The arguments are those of the two attentions. Returns the new (B, Q, E) content."""
        content = self.norms[0](content + self.self_attn(content, positions, bias))
        return self.finish(content, self.cross_attn(content, positions, centres, memory))
