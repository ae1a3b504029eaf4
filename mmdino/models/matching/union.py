"""D-FINE's matching: what any output has matched, all outputs learn to localise."""

from collections.abc import Iterator

import torch
from mmengine import dist

from mmdino.errors import InputError
from mmdino.models.matching.policy import OWN, LayerwiseMatching, Matched
from mmdino.records import (
    COARSE_BOXES,
    COARSE_LOGITS,
    Pairs,
    Predictions,
    Targets,
    WeightedPairs,
)
from mmdino.registry import TASK_UTILS

UNION = "union"
COARSE = "pre_"  # the prefix of the coarse output's losses, after the authors' name for it


def coarse_output(layers: Predictions) -> Predictions:
    """What the first layer predicted before the distributions refined it, with K = 1."""
    if COARSE_BOXES not in layers.extras:
        raise InputError("D-FINE's criterion needs its head and its decoder.")
    return Predictions(layers.extras[COARSE_LOGITS][:1], layers.extras[COARSE_BOXES][:1])


def union_of(pairs: Pairs, targets: Targets, queries: int) -> WeightedPairs:
    """Each query that any output has matched keeps its most frequent box, or the first of those.

    Counting them would wait on the device. So there are as many pairs as there could be, and those
    that are not in the union weigh nothing.
    """
    images, most = targets.labels.shape
    rows, boxes = (pairs.images * queries + pairs.queries).flatten(), pairs.boxes.flatten()
    votes = targets.pixels.new_zeros(images * queries, max(1, most))
    votes.index_put_((rows, boxes), votes.new_ones(()), accumulate=True)
    counts, best = votes.max(1)
    weights, kept = counts.clamp(max=1).topk(min(len(rows), len(counts)))
    size = weights.sum()
    dist.all_reduce(size, "mean")
    chosen = Pairs((kept // queries)[None], (kept % queries)[None], best[kept][None])
    return WeightedPairs(chosen, weights[None], size.clamp(min=1))


@TASK_UTILS.register_module()
class UnionMatching(LayerwiseMatching):
    """Matches the layers, the coarse output and the proposals at once, each on its own costs.

    It gives the pairings "own" and "union", and takes LayerwiseMatching's arguments.
    """

    def __call__(
        self,
        layers: Predictions,
        prefixes: list[str],
        proposals: Predictions | None,
        targets: Targets,
        may_overflow: bool = False,
    ) -> Iterator[Matched]:
        if self.assigner.early_matches > 1:
            raise InputError("D-FINE's union of matchings takes the place of early_matches.")
        others, names = coarse_output(layers), [COARSE]
        if proposals is not None:
            others, names = others.join(proposals), [*names, "enc_"]
        with torch.no_grad():
            every = Predictions(*layers).join(others)
        pairs = Pairs(*torch.broadcast_tensors(*self.assigner.match(every, targets, may_overflow)))
        union, count = union_of(pairs, targets, layers.boxes.shape[2]), len(prefixes)
        for own, outputs, part in (
            (prefixes, layers, slice(count)),
            (names, others, slice(count, None)),
        ):
            its_pairs = Pairs(*(indices[part] for indices in pairs))
            yield Matched(own, outputs, targets, {OWN: its_pairs, UNION: union})
