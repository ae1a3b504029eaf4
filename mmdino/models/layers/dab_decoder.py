"""The decoder of DAB-DETR and DN-DETR, whose attention follows each anchor's position and size."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor, nn

from mmdino.config.options import Amount, Count, Epsilon, checked
from mmdino.models.layers.conditional_attention import (
    ConditionalCrossAttention,
    ConditionalDecoderLayer,
)
from mmdino.models.layers.dense_attention import Memory, as_bias
from mmdino.models.layers.dense_decoder import POST_NORM
from mmdino.models.layers.feed_forward import MLP, each_layer, with_xavier
from mmdino.models.layers.positional_encoding import AnchorEncoding
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.layers.refinement import REFINEMENT, Refinement, Regress
from mmdino.models.layers.stack import Factory, Stack, layer_slot
from mmdino.records import Decoded, Queries
from mmdino.registry import MODELS
from mmdino.utils.embedding import table_of


@MODELS.register_module()
class DABDecoder(Stack):
    """Its queries are anchor boxes.

    Args:
        embed_dims: The model's width, E.
        post_norm: Makes, from `post_norm_cfg`, the norm of each layer's output.
        refinement: Builds, from the dict of that name, the part that moves the anchors.
        logit_eps: The clamp of the inverse sigmoid, in moving them.
        query_scale_type: What scales the encoding of an anchor's centre: a vector or a number made
            from the content, or a learned vector for each layer.
        with_modulated_hw_attn: Whether a small anchor sharpens its attention.
        initial_focus: How sharply untrained queries attend to their anchors; with 0, at random.
        stack: Stack's arguments.
    """

    slots = layer_slot(ConditionalDecoderLayer) | POST_NORM | REFINEMENT
    query_scale: MLP | nn.Embedding

    @checked(query_dim=Literal[4])
    def __init__(
        self,
        embed_dims: Count,
        post_norm: Factory,
        refinement: Callable[..., Refinement],
        logit_eps: Epsilon = 1e-5,
        query_scale_type: Literal["cond_elewise", "cond_scalar", "fix_elewise"] = "cond_elewise",
        with_modulated_hw_attn: bool = True,
        initial_focus: Amount = 0.0,
        **stack: Any,
    ) -> None:
        super().__init__(**stack)
        width = embed_dims
        self.refinement = refinement(logit_eps=logit_eps)
        self.anchor_encoding = AnchorEncoding(width)
        self.post_norm = post_norm()
        if query_scale_type == "fix_elewise":
            self.query_scale = with_xavier(nn.Embedding(self.num_layers, width))
        else:
            scales = 1 if query_scale_type == "cond_scalar" else width
            self.query_scale = with_xavier(MLP(width, width, scales))
        self.ref_point_head = with_xavier(MLP(2 * width, width, width))
        self.ref_anchor_head = with_xavier(MLP(width, width, 2)) if with_modulated_hw_attn else None
        if initial_focus:
            self._focus_on_anchors(initial_focus)

    @torch.no_grad()
    def _focus_on_anchors(self, gain: float) -> None:
        """Project anchors' and cells' encodings alike, so their product peaks at the anchor."""
        for attention in self.modules():
            if isinstance(attention, ConditionalCrossAttention):
                attention.qpos_sine_proj.weight.copy_(gain * attention.kpos_proj.weight)
                attention.qpos_sine_proj.bias.zero_()
        if isinstance(self.query_scale, nn.Embedding):
            self.query_scale.weight.fill_(1)
        else:
            weight, bias = self.query_scale.layers[-1].parameters()
            weight.zero_()
            bias.fill_(1)

    def _centres(self, index: int, content: Tensor, anchors: Tensor, encoded: Tensor) -> Tensor:
        """The encoding of the anchor's centre, sharpened along each axis on which it is small."""
        centres = encoded[..., : content.shape[2]]
        if isinstance(self.query_scale, nn.Embedding):
            centres = centres * table_of(self.query_scale)[index]
        elif index > 0:
            centres = centres * self.query_scale(content)
        if self.ref_anchor_head is None:
            return centres
        sharpness = self.ref_anchor_head(content).sigmoid() / anchors[..., 2:]
        return (centres.unflatten(2, (2, -1)) * sharpness.flip(2)[..., None]).flatten(2)

    def forward(
        self, queries: Queries, pyramid: Pyramid, regress: Regress, all_layers: bool
    ) -> Decoded:
        memory = Memory.of(pyramid)
        bias = as_bias(queries.blocked, memory.tokens)

        def step(index: int, content: Tensor, anchors: Tensor) -> Tensor:
            encoded = self.anchor_encoding(anchors)
            centres = self._centres(index, content, anchors, encoded)
            return self.run_layer(
                index, content, self.ref_point_head(encoded), centres, bias, memory
            )

        decoded = self.refinement.decode(queries, self.num_layers, step, regress, all_layers)
        return decoded._replace(hidden=each_layer(self.post_norm, decoded.hidden))
