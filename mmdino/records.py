"""What the parts of a detector hand each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmdino.boxes import from_corners
from mmdino.runtime import upload, widen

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


Divisor = Literal["mean_pairs", "local_pairs", "mean_boxes"]


class DenoisingPlan(NamedTuple):
    """How the first `slots` queries of each image are supervised."""

    slots: int
    copies: float  # positives for each true box: the groups, or fewer if boxes were sampled
    pairs: Pairs  # the positives
    negatives: int  # over the batch
    counted: Tensor | None  # (B, slots): which are in the class loss; None for all
    divisor: Divisor


class Queries(NamedTuple):
    content: Tensor  # (B, Q, E)
    anchors: Tensor  # (B, Q, 4) boxes
    blocked: Tensor | None = None  # (Q, Q): True where a row may not see a column
    denoising: DenoisingPlan | None = None


class Decoded(NamedTuple):
    """A decoder's output: every layer's, or the last one's alone."""

    hidden: Tensor  # (K, B, Q, E)
    anchors: Tensor | None  # (K, B, Q, 4): the boxes that the predictions are offsets from


class Predictions(NamedTuple):
    logits: Tensor  # (K, B, Q, C)
    boxes: Tensor  # (K, B, Q, 4)


class Outputs(NamedTuple):
    """All that a detector's losses or detections are made from."""

    layers: Predictions  # the denoising queries come first
    proposals: Predictions | None = None  # the encoder's, with K = 1
    denoising: DenoisingPlan | None = None
