"""What the parts of a detector hand each other."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmdino.utils.boxes import from_corners, move
from mmdino.utils.runtime import upload, widen

Size = tuple[int, int]  # (height, width)


def box_scales(sizes: Sequence[Size], device: torch.device) -> Tensor:
    """(B, 1, 4): what turns each image's boxes or corners into pixels."""
    return upload([[(w, h, w, h)] for h, w in sizes], torch.float32, device)


@dataclass(frozen=True)
class Targets:
    """The ground truth of a batch, padded with zeros."""

    labels: Tensor  # (B, M)
    pixels: Tensor  # (B, M, 4) corners in pixels
    counts: tuple[int, ...]
    sizes: tuple[Size, ...]
    samples: Sequence[Any] = ()  # mmdet's, if known: a user's matching cost may read any field

    @classmethod
    def pad(
        cls,
        labels: Sequence[Tensor],
        pixels: Sequence[Tensor],
        sizes: Sequence[Size],
        samples: Sequence[Any] = (),
    ) -> "Targets":
        pad = torch.nn.utils.rnn.pad_sequence
        return cls(
            pad(list(labels), batch_first=True).long(),
            widen(pad([corners.reshape(-1, 4) for corners in pixels], batch_first=True)),
            tuple(map(len, labels)),
            tuple(sizes),
            samples,
        )

    @cached_property
    def real(self) -> NDArray[np.bool_]:
        """(B, M), on the host: False for the padding."""
        return np.arange(self.labels.shape[1]) < np.array(self.counts)[:, None]

    @cached_property
    def scales(self) -> Tensor:
        return box_scales(self.sizes, self.pixels.device)

    @cached_property
    def corners(self) -> Tensor:
        return self.pixels / self.scales

    @cached_property
    def boxes(self) -> Tensor:
        return from_corners(self.corners)


class Pairs(NamedTuple):
    """Which query answers for which box. The three broadcast to (K, T)."""

    images: Tensor
    queries: Tensor
    boxes: Tensor


class WeightedPairs(NamedTuple):
    """Pairs that do not all count fully."""

    pairs: Pairs
    weights: Tensor  # (1 or K, T)
    divisor: Tensor  # of a sum over the pairs


Divisor = Literal["mean_pairs", "local_pairs", "mean_boxes"]


class DenoisingPlan(NamedTuple):
    """How the first `slots` queries of each image are supervised."""

    slots: int
    copies: float  # positives for each true box: the groups, or fewer if boxes were sampled
    pairs: Pairs  # the positives
    negatives: int  # over the batch
    counted: Tensor | None  # (B, slots): which are in the class loss; None for all
    divisor: Divisor


Extras = Mapping[str, Tensor]  # tensors that only some models have, by name
# The names of D-FINE's.
BOXES = "boxes"  # as the decoder made them
BIN_LOGITS = "bin_logits"  # (..., 4 * bins), of the left, top, right and bottom edges
COARSE_BOXES = "coarse_boxes"  # the first layer's plain boxes, which the bins are offsets from
COARSE_LOGITS = "coarse_logits"  # the class logits before the edges' sharpness is added


@dataclass(frozen=True)
class Queries:
    """What a decoder starts from. It unpacks into its first four fields."""

    content: Tensor  # (B, Q, E)
    anchors: Tensor | None  # (B, Q, 4) boxes or (B, Q, 2) points; DETR has none
    blocked: Tensor | None = None  # (Q, Q): True where a row may not see a column
    denoising: DenoisingPlan | None = None
    positions: Tensor | None = None  # (B, Q, E) encodings, unless the decoder makes them
    extras: Extras = field(default_factory=dict)  # each (B, Q, ...)

    def __iter__(self) -> Iterator[Any]:
        return iter((self.content, self.anchors, self.blocked, self.denoising))


class Decoded(NamedTuple):
    """A decoder's output: every layer's, or the last one's alone."""

    hidden: Tensor  # (K, B, Q, E)
    anchors: Tensor | None  # (K, B, Q, 4): the boxes that the predictions are offsets from
    move: Callable[[Tensor, Tensor, float], Tensor] = move  # how the decoder moved them
    extras: Extras = MappingProxyType({})  # each (K, B, Q, ...)

    def moved(self, deltas: Tensor, logit_eps: float) -> Tensor:
        """The boxes that a head predicts with these (K, B, Q, 4) deltas."""
        assert self.anchors is not None
        return self.move(self.anchors, deltas, logit_eps)


@dataclass(frozen=True)
class Predictions:
    """It unpacks into its logits and its boxes."""

    logits: Tensor  # (K, B, Q, C)
    boxes: Tensor  # (K, B, Q, 4)
    extras: Extras = field(default_factory=dict)  # each (K, B, Q, ...)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.logits, self.boxes))

    def tensors(self) -> list[Tensor]:
        return [self.logits, self.boxes, *(self.extras[name] for name in sorted(self.extras))]

    def _like(self, tensors: Sequence[Tensor]) -> "Predictions":
        logits, boxes, *extras = tensors
        return Predictions(logits, boxes, dict(zip(sorted(self.extras), extras, strict=True)))

    def map(self, function: Callable[[Tensor], Tensor]) -> "Predictions":
        return self._like([function(tensor) for tensor in self.tensors()])

    def split_queries(self, count: int) -> tuple["Predictions", "Predictions"]:
        """Those of the first `count` queries, and those of the rest."""
        sizes = [count, self.boxes.shape[2] - count]
        first, rest = zip(*(tensor.split(sizes, 2) for tensor in self.tensors()), strict=True)
        return self._like(first), self._like(rest)

    def can_join(self, other: "Predictions") -> bool:
        shapes = ([tensor.shape[1:] for tensor in each.tensors()] for each in (self, other))
        return self.extras.keys() == other.extras.keys() and next(shapes) == next(shapes)

    def join(self, other: "Predictions") -> "Predictions":
        """These layers, and then the other's."""
        pairs = zip(self.tensors(), other.tensors(), strict=True)
        return self._like([torch.cat(pair) for pair in pairs])


class Outputs(NamedTuple):
    """All that a detector's losses or detections are made from."""

    layers: Predictions  # the denoising queries come first
    proposals: Predictions | None = None  # the encoder's, with K = 1
    denoising: DenoisingPlan | None = None
