"""The Hungarian assigner."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, Literal

import numpy as np
import torch
from mmdet.models.task_modules import AssignResult, BaseAssigner, IoUCost
from mmengine.structures import InstanceData
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from mmdino.config.building import build_part
from mmdino.config.options import Count, check, checked, path_of, wrong
from mmdino.errors import InputError
from mmdino.models.matching.costs import batched_form, total_cost
from mmdino.records import Pairs, Predictions, Targets
from mmdino.registry import TASK_UTILS
from mmdino.utils.runtime import full_precision, run_tasks, upload, widen

# Smaller problems, in costs over the batch, are solved before a second thread would wake.
THREADED_COSTS = 1 << 19


def solve(costs: NDArray[Any], counts: Sequence[int], matches: int = 1) -> NDArray[np.int64]:
    """(K, B, M, Q) costs -> (3, K, T): the image, query and box of each pair.

    A box gets `matches` queries, or fewer if that would use over half of its image's.
    """
    layers, _, _, queries = costs.shape
    copies = [max(1, min(matches, queries // max(1, 2 * count))) for count in counts]
    ends = np.cumsum([0, *np.minimum(np.multiply(counts, copies), queries)])
    pairs = np.empty((3, layers, ends[-1]), np.int64)

    def solve_one(problem: tuple[int, int]) -> None:
        layer, image = problem
        found, own = pairs[:, layer, ends[image] : ends[image + 1]], costs[layer, image]
        own = own[: counts[image]]
        rows, found[1] = linear_sum_assignment(
            own if copies[image] == 1 else own.repeat(copies[image], 0)
        )
        found[0], found[2] = image, rows // copies[image]

    threads = torch.get_num_threads() if costs.size > THREADED_COSTS else 1
    run_tasks(solve_one, list(np.ndindex(layers, len(counts))), threads)
    return pairs


def _finite(costs: NDArray[Any], may_overflow: bool) -> NDArray[Any]:
    if np.isfinite(costs).all():
        return costs
    if may_overflow:
        # Any matching will do: the loss is not finite either, so the loss scaler skips the step.
        return np.nan_to_num(costs, nan=0, posinf=0, neginf=0)
    layer, image = np.argwhere(~np.isfinite(costs))[0][:2]
    raise FloatingPointError(
        f"the matching costs of output {layer} for image {image} of the batch are not finite"
    )


def _build_cost(config: Any, path: str) -> Any:
    cost = build_part(TASK_UTILS, config, path)
    if not callable(cost):
        raise InputError(f"{path}.type is {type(cost).__name__}, which is not a matching cost.")
    if type(cost) is IoUCost:  # which would only object in the first step
        check(path, "iou_mode", cost.iou_mode, Literal["giou", "iou", "iof"])
    if batched_form(cost) and not isinstance(cost.weight, Real):
        raise wrong(path, "weight", cost.weight, "a number")
    return cost


@TASK_UTILS.register_module()
class HungarianAssigner(BaseAssigner):
    """Gives each box the one query that makes the summed `match_costs` least.

    Args:
        match_costs: The config of each cost, mmdet's or your own.
        early_matches: The queries that a box gets in every output but the last layer's.
    """

    @checked()
    def __init__(
        self, match_costs: Mapping[str, Any] | Sequence[Any], early_matches: Count = 1
    ) -> None:
        self.early_matches = early_matches
        configs = match_costs if isinstance(match_costs, list | tuple) else [match_costs]
        if not configs:
            raise InputError("HungarianAssigner needs at least one of match_costs.")
        self.match_costs = [
            _build_cost(config, f"{path_of(self)}.match_costs.{index}")
            for index, config in enumerate(configs)
        ]

    @torch.no_grad()
    def match(
        self,
        predictions: Predictions,
        targets: Targets,
        may_overflow: bool = False,
        matches: int = 1,
    ) -> Pairs:
        """Match every layer and image, with one transfer to the host."""
        device = predictions.boxes.device
        with full_precision(device):
            logits, boxes = map(widen, predictions)
            predictions = Predictions(logits, boxes, predictions.extras)
            costs = total_cost(self.match_costs, predictions, targets).cpu().numpy()
        pairs = solve(_finite(costs, may_overflow), targets.counts, matches)
        return Pairs(*upload(pairs, torch.int64, device))

    @torch.no_grad()
    def assign(
        self,
        pred_instances: InstanceData,
        gt_instances: InstanceData,
        img_meta: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> AssignResult:
        """mmdet's interface, for one image: `scores` are logits and `bboxes` corners in pixels."""
        if self.early_matches > 1:
            raise InputError("early_matches needs one of mmdino's heads, which know their layers.")
        labels = gt_instances.labels
        gt_inds = labels.new_zeros(len(pred_instances), dtype=torch.long)
        assigned_labels = torch.full_like(gt_inds, -1)
        if len(labels) and len(pred_instances):
            with full_precision(labels.device):
                costs = self._costs_of_instances(pred_instances, gt_instances, img_meta or {})
            pairs = solve(_finite(costs.cpu().numpy(), False), [len(labels)])
            _, queries, boxes = upload(pairs[:, 0], torch.int64, labels.device)
            gt_inds[queries] = boxes + 1
            assigned_labels[queries] = labels[boxes].long()
        return AssignResult(len(labels), gt_inds, max_overlaps=None, labels=assigned_labels)

    def _costs_of_instances(
        self, found: InstanceData, truth: InstanceData, img_meta: dict[str, Any]
    ) -> torch.Tensor:
        # Stock heads may bring masks or text tokens, which only the stock costs can read.
        found = found.new(
            **{
                name: widen(field)
                if torch.is_tensor(field) and field.is_floating_point()
                else field
                for name, field in found.items()
            }
        )
        costs = [
            cost(pred_instances=found, gt_instances=truth, img_meta=img_meta)
            for cost in self.match_costs
        ]
        return torch.stack(costs).sum(0).T[None, None]
