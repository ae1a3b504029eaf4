"""Predictions beside what they should have been."""

from functools import cached_property

import torch
from torch import Tensor

from mmdino.records import DenoisingPlan, Pairs, Predictions, Targets, WeightedPairs
from mmdino.utils.boxes import overlap, to_corners

Divisor = float | Tensor


class Supervision:
    """What a loss term is given. Its properties are (K, T, ...), with an entry for each pair.

    Attributes:
        logits: (K, B, Q, C), of all queries.
        boxes: (K, B, Q, 4), of all queries.
        extras: The model's further (K, B, Q, ...) tensors, by name.
        noised: Whether these are denoising queries.
        class_divisor: What mmdet divides a sum over all queries by.
        box_divisor: What it divides a sum over the pairs by.
        matching: Beside denoising queries, the matching queries' own Supervision.
    """

    def __init__(
        self,
        predictions: Predictions,
        targets: Targets,
        pairing: Pairs | WeightedPairs | DenoisingPlan,
        class_divisor: Divisor = 1.0,
        box_divisor: Divisor = 1.0,
        matching: "Supervision | None" = None,
    ) -> None:
        self.logits, self.boxes = predictions
        self.extras = predictions.extras
        self.class_divisor, self.box_divisor = class_divisor, box_divisor
        self.targets, self.noised = targets, isinstance(pairing, DenoisingPlan)
        self.matching = matching
        self.counted = pairing.counted if isinstance(pairing, DenoisingPlan) else None
        self.weights: Tensor | None = None  # None: every pair counts fully
        if isinstance(pairing, WeightedPairs):
            self.weights, self.box_divisor = pairing.weights, pairing.divisor
        pairs = pairing if isinstance(pairing, Pairs) else pairing.pairs
        layers, _, queries, _ = self.boxes.shape
        self.rows = (pairs.images * queries + pairs.queries).expand(layers, -1)  # into B * Q
        self.images = pairs.images.expand(layers, -1)
        self._truth = self.images, pairs.boxes.expand(layers, -1)

    @cached_property
    def labels(self) -> Tensor:
        return self.targets.labels[self._truth]

    @cached_property
    def hits(self) -> Tensor:
        """The indices of the true classes in B * Q * C."""
        return self.rows * self.logits.shape[3] + self.labels

    @cached_property
    def hit_logits(self) -> Tensor:
        return self.logits.flatten(1).gather(1, self.hits)

    @cached_property
    def matched(self) -> Tensor:
        """(K, T, 4): each pair's predicted box, beside `true_boxes`."""
        return self.of_pairs(self.boxes)

    def of_pairs(self, values: Tensor) -> Tensor:
        """(K, B, Q, X) values of all queries -> (K, T, X) values of the pairs' queries."""
        return values.flatten(1, 2).gather(1, self.rows[..., None].expand(-1, -1, values.shape[3]))

    @cached_property
    def true_boxes(self) -> Tensor:
        return self.targets.boxes[self._truth]

    @cached_property
    def matched_pixels(self) -> Tensor:
        return to_corners(self.matched) * self.targets.scales[:, 0][self.images]

    @cached_property
    def true_pixels(self) -> Tensor:
        return self.targets.pixels[self._truth]

    @cached_property
    def ious(self) -> Tensor:
        """With no gradient."""
        return overlap(self.matched_pixels.detach(), self.true_pixels, generalised=False)

    def ranks(self, merit: Tensor) -> Tensor:
        """How many pairs of the same box have more merit."""
        images, boxes = self._truth
        by_merit = merit.argsort(dim=1, descending=True, stable=True)
        owners = (images * self.targets.labels.shape[1] + boxes).gather(1, by_merit)
        owners, by_owner = owners.sort(dim=1, stable=True)
        ranks = torch.arange(merit.shape[1], device=merit.device)
        ranks = ranks - torch.searchsorted(owners, owners)
        return merit.scatter(1, by_merit.gather(1, by_owner), ranks.to(merit.dtype))

    def weighted(self, values: Tensor) -> Tensor:
        """(K, T, ...) values, less for the pairs that a term or the matching has weighed down."""
        if self.weights is None:
            return values
        return values * self.weights[(..., *[None] * (values.dim() - 2))]

    def spread(self, values: Tensor, fill: float = 0) -> Tensor:
        """Values of the pairs -> (K, B * Q, ...) values of all queries."""
        layers, images, queries, _ = self.boxes.shape
        every = values.new_full((layers, images * queries, *values.shape[2:]), fill)
        every[torch.arange(layers, device=values.device)[:, None], self.rows] = values
        return every
