"""Ways into a runner that its hooks share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from mmdet.evaluation.evaluator import MultiDatasetsEvaluator
from mmengine import dist
from mmengine.runner import Runner
from mmengine.structures import InstanceData


def detector_of(runner: Runner) -> Any:
    model = runner.model
    while hasattr(model, "module"):  # of DDP, or of test-time augmentation
        model = model.module
    return model


def wrapped(dataset: Any) -> list[Any]:
    inner = getattr(dataset, "dataset", None)
    return list(getattr(dataset, "datasets", [] if inner is None else [inner]))


def leaves(dataset: Any) -> Iterator[Any]:
    """The data sets inside any wrappers, such as RepeatDataset."""
    if not wrapped(dataset):
        yield dataset
    for inner in wrapped(dataset):
        yield from leaves(inner)


def scored_parts(loop: Any) -> list[tuple[Any, Any]]:
    """Each metric of a loop, with the data set that it scores."""
    dataset, metrics = loop.dataloader.dataset, getattr(loop.evaluator, "metrics", ())
    if isinstance(loop.evaluator, MultiDatasetsEvaluator):
        return list(zip(metrics, getattr(dataset, "datasets", ()), strict=False))
    return [(metric, dataset) for metric in metrics]


def share_out(work: Callable[[Sequence[Any]], list[Any]], items: Sequence[Any]) -> list[Any]:
    """`work` maps a share of the items on each rank, and all get every result, in order."""
    ranks, results = dist.get_world_size(), list(items)
    for rank, share in enumerate(dist.all_gather_object(work(items[dist.get_rank() :: ranks]))):
        results[rank::ranks] = share
    return results


def true_boxes(dataset: Any) -> dict[str, InstanceData]:
    """By path, in the original pixels. A test pipeline's own may be resized, or absent."""
    truth = {}
    for leaf in leaves(dataset):
        for info in map(leaf.get_data_info, range(len(leaf))):
            boxes = [box for box in info["instances"] if not box["ignore_flag"]]
            truth[info["img_path"]] = InstanceData(
                bboxes=torch.tensor([box["bbox"] for box in boxes]).float().view(-1, 4),
                labels=torch.tensor([box["bbox_label"] for box in boxes], dtype=torch.long),
            )
    return truth
