"""A detector's outputs and the truth -> named losses."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any, ClassVar

import torch
from mmengine import dist
from torch import Tensor, nn

from mmdino.config.options import Amount, checked, path_of
from mmdino.config.slots import ListSlot, Slot
from mmdino.errors import InputError
from mmdino.models.losses.supervision import Divisor, Supervision
from mmdino.models.losses.terms import BoxTerm, ClassTerm, IoUTerm, LossTerm
from mmdino.models.matching.policy import LayerwiseMatching
from mmdino.records import DenoisingPlan, Outputs, Predictions, Targets
from mmdino.registry import MODELS, TASK_UTILS
from mmdino.utils.runtime import full_precision, is_float16_autocast, upload

TERM = Slot(LossTerm, base=LossTerm)


@MODELS.register_module()
class SetCriterion(nn.Module):
    """Applies each term to every decoder layer, to the denoising queries and to the proposals.

    Args:
        matching: The policy that pairs queries with boxes.
        terms: By default mmdet's three: `ClassTerm`, `BoxTerm` and `IoUTerm`.
        extra_terms: Terms to add to those.
        bg_cls_weight: What a background query counts in the class loss's divisor.
        sync_cls_avg_factor: Whether that divisor is averaged over processes, as the boxes' is.
    """

    slots: ClassVar[dict[str, Any]] = {
        "matching": Slot(LayerwiseMatching, key="matching", base=object, registry=TASK_UTILS),
        "terms": ListSlot("terms", TERM, [{"type": x} for x in (ClassTerm, BoxTerm, IoUTerm)]),
        "extra_terms": ListSlot("extra_terms", TERM),
    }

    @checked()
    def __init__(
        self,
        matching: LayerwiseMatching,
        terms: Sequence[LossTerm],
        extra_terms: Sequence[LossTerm] = (),
        bg_cls_weight: Amount = 0.0,
        sync_cls_avg_factor: bool = False,
    ) -> None:
        super().__init__()
        self.matching = matching
        self.terms: Any = nn.ModuleList([*terms, *extra_terms])
        self.bg_cls_weight, self.sync_cls_avg_factor = bg_cls_weight, sync_cls_avg_factor
        names = [getattr(term, "name", "") for term in self.terms]
        # mmengine trains only on the values that have "loss" in their names.
        if not names or len({name for name in names if name.startswith("loss_")}) < len(names):
            raise InputError(
                f"{path_of(self)} needs terms whose names differ and start with 'loss_', and has "
                f"{names}."
            )

    def forward(self, outputs: Outputs, targets: Targets) -> dict[str, Tensor]:
        """Under mmdet's names and in its order, as in `loss_cls`, `d0.loss_cls`, `dn_loss_cls`."""
        layers, proposals, plan = outputs
        prefixes = [f"d{layer}." for layer in range(len(layers.boxes) - 1)] + [""]
        if plan is not None:
            noised, layers = layers.split_queries(plan.slots)
        losses: dict[str, Tensor] = {}
        first: Mapping[str, Supervision] = {}
        may_overflow = is_float16_autocast()
        with full_precision(layers.boxes.device):
            divisors = self._divisors(layers, targets, plan)
            for stage in self.matching(layers, prefixes, proposals, targets, may_overflow):
                own = self._divisors(stage.predictions, targets) if stage.is_apart else divisors
                given = {
                    name: Supervision(stage.predictions, stage.targets, pairs, own[0], own[1])
                    for name, pairs in stage.pairings.items()
                }
                losses |= self._apply_terms(stage.prefixes, given, stage.matches > 1)
                first = first or given
            if plan is None:
                return losses
            for predictions, names in self.denoised(noised, prefixes):
                given = {
                    name: Supervision(
                        predictions, targets, plan, divisors[2], divisors[3], first.get(name)
                    )
                    for name in {term.pairing for term in self.terms}
                }
                losses |= self._apply_terms([f"{prefix}dn_" for prefix in names], given, False)
        return losses

    def denoised(
        self, layers: Predictions, prefixes: list[str]
    ) -> Iterator[tuple[Predictions, list[str]]]:
        """The denoising queries' outputs that are trained, with the prefixes of their losses."""
        yield layers, prefixes

    def _apply_terms(
        self, prefixes: Sequence[str], given: Mapping[str, Supervision], has_repeats: bool
    ) -> dict[str, Tensor]:
        for term in self.terms:
            if term.pairing not in given:
                raise InputError(
                    f"The term {term.name} needs the pairing {term.pairing!r}, but the matching "
                    f"policy makes only {list(given)}."
                )
            if has_repeats and (weights := term.weigh(given[term.pairing])) is not None:
                given[term.pairing].weights = given[term.pairing].weighted(weights)
        values: dict[tuple[str, str], Tensor] = {}
        for term in self.terms:
            if (value := term(given[term.pairing])) is None:
                continue
            own = prefixes[term.layers]
            if value.shape != (len(own),):
                raise InputError(
                    f"The term {term.name} must give one value for each of {len(own)} layers, and "
                    f"gives the shape {tuple(value.shape)}."
                )
            values |= {
                (prefix, term.name): x for prefix, x in zip(own, value.unbind(), strict=True)
            }
        order = product(prefixes, (term.name for term in self.terms))
        named = [("".join(key), values[key]) for key in order if key in values]
        # mmdet puts the last layer first.
        return dict(sorted(named, key=lambda item: "." in item[0] or item[0].startswith("enc_")))

    def _divisors(
        self, matching: Predictions, targets: Targets, plan: DenoisingPlan | None = None
    ) -> list[Divisor]:
        """Of the class and box losses of the matching queries, then of the denoising ones."""
        _, images, queries, _ = matching.boxes.shape
        matched = sum(min(count, queries) for count in targets.counts)
        local = [matched + (images * queries - matched) * self.bg_cls_weight, matched]
        if plan is not None:
            positives = plan.pairs.queries.shape[1]
            local += [positives + plan.negatives * self.bg_cls_weight, positives]
        own: list[Divisor] = [max(1.0, count) for count in local]
        mean = own
        if dist.get_world_size() > 1:
            counts = upload(local, torch.float32, matching.boxes.device)
            dist.all_reduce(counts, "mean")
            mean = list(counts.clamp(min=1))
        of_classes = mean if self.sync_cls_avg_factor else own
        divisors = [of_classes[0], mean[1]]
        if plan is None:
            return divisors
        if plan.divisor == "mean_boxes":
            return divisors + [plan.copies * mean[1]] * 2
        return divisors + (own[2:] if plan.divisor == "local_pairs" else [of_classes[2], mean[3]])
