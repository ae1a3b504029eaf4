"""The attention of DAB-DETR's decoder, which projects content and position apart."""

import torch
from torch import Tensor, nn

from mmdino.layers.dense_attention import HeadMixer, Memory
from mmdino.layers.linear import Linear
from mmdino.layers.options import DenseOptions


class ConditionalAttention(HeadMixer):
    def __init__(self, options: DenseOptions, cross: bool, reads_query_positions: bool) -> None:
        super().__init__(options)
        width = options.width
        self.qcontent_proj = Linear(width, width)
        if reads_query_positions:
            self.qpos_proj = Linear(width, width)
        self.kcontent_proj = Linear(width, width)
        self.kpos_proj = Linear(width, width)
        self.v_proj = Linear(width, width)
        if cross:
            self.qpos_sine_proj = Linear(width, width)
        self.out_proj = Linear(width, width)
        nn.init.zeros_(self.out_proj.bias)


class ConditionalSelfAttention(ConditionalAttention):
    def __init__(self, options: DenseOptions) -> None:
        super().__init__(options, cross=False, reads_query_positions=True)

    def forward(self, content: Tensor, positions: Tensor, bias: Tensor | None) -> Tensor:
        query = self.qcontent_proj(content) + self.qpos_proj(positions)
        key = self.kcontent_proj(content) + self.kpos_proj(positions)
        heads = self.split(query), self.split(key), self.split(self.v_proj(content))
        return self.mix(*heads, bias, self.out_proj)


class ConditionalCrossAttention(ConditionalAttention):
    """Half of each head compares content, and the other half places."""

    def __init__(self, options: DenseOptions, reads_query_positions: bool) -> None:
        super().__init__(options, cross=True, reads_query_positions=reads_query_positions)

    def forward(self, content: Tensor, positions: Tensor, places: Tensor, memory: Memory) -> Tensor:
        query, key = self.qcontent_proj(content), self.kcontent_proj(memory.tokens)
        key_places = self.kpos_proj(memory.positions)
        if hasattr(self, "qpos_proj"):
            query, key = query + self.qpos_proj(positions), key + key_places
        query = torch.cat([self.split(query), self.split(self.qpos_sine_proj(places))], -1)
        key = torch.cat([self.split(key), self.split(key_places)], -1)
        value = self.split(self.v_proj(memory.tokens))
        return self.mix(query, key, value, memory.bias, self.out_proj)
