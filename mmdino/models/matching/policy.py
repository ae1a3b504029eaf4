"""Which outputs of a detector are matched, together or apart, and against which targets."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import torch

from mmdino.config.options import checked
from mmdino.errors import InputError
from mmdino.models.matching.assigner import HungarianAssigner
from mmdino.records import Pairs, Predictions, Targets, WeightedPairs
from mmdino.registry import TASK_UTILS

OWN = "own"  # the pairing that an output's own costs give


class Matched(NamedTuple):
    """Outputs whose losses are computed in one batch."""

    prefixes: list[str]  # of each output's loss names
    predictions: Predictions
    targets: Targets
    pairings: Mapping[str, Pairs | WeightedPairs]  # by the names that loss terms ask for
    matches: int = 1  # the most queries of one box
    is_apart: bool = False  # whether it has other queries than the decoder, and so its own divisors


@TASK_UTILS.register_module()
class LayerwiseMatching:
    """Matches each decoder layer, and the encoder's proposals, on its own costs.

    Args:
        assigner: From `train_cfg.assigner`.
        dense_proposals: The proposals are those of all cells, and say only whether there is an
            object, as in two-stage Deformable DETR.
    """

    @checked()
    def __init__(self, assigner: HungarianAssigner, dense_proposals: bool = False) -> None:
        kind = type(assigner)
        if kind.assign is not HungarianAssigner.assign and kind.match is HungarianAssigner.match:
            raise InputError(
                f"{kind.__name__} overrides assign, which mmdino's heads never call. In place of "
                "assign, override match(predictions, targets, may_overflow, matches)."
            )
        self.assigner, self.dense_proposals = assigner, dense_proposals

    def __call__(
        self,
        layers: Predictions,
        prefixes: list[str],
        proposals: Predictions | None,
        targets: Targets,
        may_overflow: bool = False,
    ) -> Iterator[Matched]:
        """`layers` are the matching queries' (K, B, Q, ...) outputs, which `prefixes` name."""
        early = self.assigner.early_matches
        stages = []
        if early > 1:
            # One match in the last layer is what spares the model a suppression of duplicates.
            stages.append(Matched(prefixes[-1:], layers.map(lambda x: x[-1:]), targets, {}))
            prefixes, layers = prefixes[:-1], layers.map(lambda x: x[:-1])
        if proposals is not None and not self.dense_proposals and layers.can_join(proposals):
            prefixes, layers, proposals = [*prefixes, "enc_"], layers.join(proposals), None
        if prefixes:
            stages.append(Matched(prefixes, layers, targets, {}, early))
        if proposals is not None:
            if self.dense_proposals:
                targets = replace(targets, labels=torch.zeros_like(targets.labels))
            stages.append(Matched(["enc_"], proposals, targets, {}, early, is_apart=True))
        for stage in stages:
            pairs = self.assigner.match(
                stage.predictions, stage.targets, may_overflow, stage.matches
            )
            yield stage._replace(pairings={OWN: pairs})
