"""A decoder layer in which each query decides how much of its cross-attention to take."""

from typing import Any

from torch import Tensor, nn

from mmdino.models.layers import DeformableDecoderLayer
from mmdino.registry import MODELS


@MODELS.register_module()
class GatedDecoderLayer(DeformableDecoderLayer):
    """
    Args:
        embed_dims: The model's width, which the detector supplies.
        gate_bias: Where the gate's logit starts. At 0 the gate lets half through.
        parts: The attentions, the MLP and the norms, built from the rest of `layer_cfg`.
    """

    def __init__(self, embed_dims: int, gate_bias: float = 2.0, **parts: Any) -> None:
        super().__init__(**parts)
        self.gate = nn.Linear(embed_dims, embed_dims)
        nn.init.zeros_(self.gate.weight)
        nn.init.constant_(self.gate.bias, gate_bias)

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """`x` is the (B, Q, E) content, and `attended` what it read from the image."""
        return super().finish(x, attended * self.gate(x).sigmoid())
