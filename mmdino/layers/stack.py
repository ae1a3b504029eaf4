"""What all encoders and decoders share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmdino.layers.deformable_attention import DeformableAttention
from mmdino.layers.feed_forward import FeedForward, is_rowwise
from mmdino.layers.options import StackOptions
from mmdino.runtime import is_eager_cpu

# Hidden numbers at a time on the CPU. Much larger buffers miss the cache, and the allocator takes
# each afresh from the system, whose page faults cost a third as much as the arithmetic.
PIECE = 6 << 20


class Layer(nn.Module):
    """Self-attention, cross-attention if given, and a perceptron, each followed by a norm."""

    def __init__(
        self,
        width: int,
        options: StackOptions,
        self_attention: nn.Module,
        cross_attention: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.self_attn = self_attention
        if cross_attention is not None:
            self.cross_attn = cross_attention
        self.ffn = FeedForward(width, options.feed_forward)
        self.piece_rows = max(1, PIECE // options.feed_forward.hidden_width)
        self.norms = nn.ModuleList(options.norm() for _ in range(2 + (cross_attention is not None)))

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        """All that follows the last attention."""
        rows = x.numel() // x.shape[-1]
        if not is_eager_cpu(x) or rows <= self.piece_rows or not is_rowwise(self.ffn, self.norms):
            return self._finish(x, attended)
        pieces = (part.flatten(0, -2).chunk(-(-rows // self.piece_rows)) for part in (x, attended))
        return torch.cat(list(map(self._finish, *pieces))).view_as(x)

    def _finish(self, x: Tensor, attended: Tensor) -> Tensor:
        *_, after_attention, last = self.norms
        x = after_attention(x + attended)
        return last(x + self.ffn(x))


class Stack(nn.Module):
    def __init__(self, options: StackOptions, make_layer: Callable[[int], Layer]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(make_layer(index) for index in range(options.layers))
        self.checkpointed_layers = options.checkpointed_layers

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            if parameter.dim() > 1:
                nn.init.xavier_uniform_(parameter)
        for module in self.modules():
            if isinstance(module, DeformableAttention):
                module.reset_parameters()

    def run_layer(self, index: int, *inputs: Any) -> Tensor:
        if index < self.checkpointed_layers and torch.is_grad_enabled():
            return checkpoint(self.layers[index], *inputs, use_reentrant=False)
        return self.layers[index](*inputs)
