"""The decoders of RT-DETR and D-FINE."""

from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn

from mmdino.config.options import Bounds, Count, checked
from mmdino.config.slots import Slot
from mmdino.models.layers.deformable_attention import DeformableAttention
from mmdino.models.layers.deformable_decoder import DeformableDecoder, DeformableDecoderLayer
from mmdino.models.layers.dense_attention import DenseAttention
from mmdino.models.layers.distribution import DistributionRefinement
from mmdino.models.layers.feed_forward import MLP, Activation, with_xavier
from mmdino.models.layers.linear import Linear
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.layers.refinement import Refinement, Step
from mmdino.models.layers.stack import layer_slot
from mmdino.records import Queries
from mmdino.registry import MODELS

FLOAT16_MAX = torch.finfo(torch.float16).max


def _cross_attention(**defaults: Any) -> dict[str, Slot]:
    defaults["dropout"] = 0.0
    return {"cross_attn": Slot(DeformableAttention, key="cross_attn_cfg", defaults=defaults)}


@MODELS.register_module()
class RTDETRDecoderLayer(DeformableDecoderLayer):
    """A deformable layer with no dropout by default. Takes Layer's arguments."""

    slots: ClassVar[dict[str, Any]] = {
        **DeformableDecoderLayer.slots,
        "self_attn": Slot(DenseAttention, key="self_attn_cfg", defaults={"xavier": False}),
        **_cross_attention(),
    }


@MODELS.register_module()
class DFINEDecoderLayer(RTDETRDecoderLayer):
    """Its cross-attention reads the encoder's tokens as they are, and a gate is its residual.

    Args:
        embed_dims: The model's width, E.
        layer: Layer's arguments.
    """

    slots = RTDETRDecoderLayer.slots | _cross_attention(projections=False)

    @checked()
    def __init__(self, embed_dims: Count, **layer: Any) -> None:
        super().__init__(**layer)
        self.gate = Linear(2 * embed_dims, 2 * embed_dims)
        for parameter in self.gate.parameters():
            nn.init.zeros_(parameter)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        keep, admit = self.gate(torch.cat([x, attended], -1)).sigmoid().chunk(2, -1)
        x = self.norms[1](keep * x + admit * attended)
        return self.norms[2](self.with_mlp(x).clamp(-FLOAT16_MAX, FLOAT16_MAX))


@MODELS.register_module()
class RTDETRDecoder(DeformableDecoder):
    """An MLP makes each layer's positional encodings from the four numbers of its anchors.

    Args:
        embed_dims: The model's width, E.
        position_layers: Of that MLP. With two, the hidden one is 2E wide; with more, each is E.
        mlp_activation: The detector supplies it.
        decoder: DeformableDecoder's arguments.
    """

    slots = DeformableDecoder.slots | layer_slot(RTDETRDecoderLayer, DeformableDecoderLayer)

    @checked()
    def __init__(
        self,
        embed_dims: Count,
        position_layers: Annotated[int, Bounds(2)] = 2,
        mlp_activation: Activation = "ReLU",
        **decoder: Any,
    ) -> None:
        super().__init__(**decoder)
        hidden = [2 * embed_dims] if position_layers == 2 else [embed_dims] * (position_layers - 1)
        self.query_pos_head = with_xavier(MLP(4, *hidden, embed_dims, activation=mlp_activation))

    def positions_of(self, queries: Queries, memory: Pyramid) -> Step:
        return lambda index, content, anchors: self.query_pos_head(anchors)


@MODELS.register_module()
class DFINEDecoder(RTDETRDecoder):
    """Gated layers that refine the distributions of edges. Takes RTDETRDecoder's arguments."""

    slots = layer_slot(DFINEDecoderLayer, DeformableDecoderLayer) | {
        "refinement": Slot(DistributionRefinement, key="refinement", lazy=True, base=Refinement),
    }

    def positions_of(self, queries: Queries, memory: Pyramid) -> Step:
        encode = super().positions_of(queries, memory)
        return lambda *inputs: encode(*inputs).clamp(-10, 10)
