"""An untrained model that does the work of a trained one."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mmdino import zoo
from mmdino.compat.torch_ops import BatchNorm

THRESHOLDS = ("score_thr", "conf_thr")  # the second is YOLOv3's, on objectness
CANDIDATES = 1000  # boxes of an image that reach NMS


def without_thresholds(part: Any) -> Any:
    """A new head's scores start near 0.01, so a usual threshold would leave NMS nothing to do."""
    if isinstance(part, list):
        return [without_thresholds(item) for item in part]
    if not isinstance(part, Mapping):
        return part
    return {k: 0.0 if k in THRESHOLDS else without_thresholds(v) for k, v in part.items()}


@torch.no_grad()
def random_state(config: Mapping[str, Any]) -> dict[str, Tensor]:
    torch.manual_seed(0)
    model = zoo.build(config)
    model.init_weights()
    # Layers that start at zero would leave every sampling point on a regular grid.
    for name, parameter in model.named_parameters():
        if name.endswith("weight") and not parameter.any():
            parameter.normal_(std=0.05 if parameter.dim() > 1 else 0.2)
    return model.state_dict()


def nms_settings(model: nn.Module) -> list[Any]:
    """The `test_cfg` of each head that gives NMS the boxes above a score."""
    configs = (getattr(module, "test_cfg", None) for module in model.modules())
    return list(
        {
            id(config): config
            for config in configs
            if isinstance(config, Mapping) and "score_thr" in config and config.get("nms")
        }.values()
    )


def _settle_norms(model: nn.Module, predict: Callable[[], Any]) -> None:
    """With no statistics, the signal dies or explodes on its way, and all scores come out equal."""
    norms = {m: m.momentum for m in model.modules() if isinstance(m, BatchNorm)}
    for norm in norms:
        norm.momentum, norm.training = 1.0, True
    predict()
    for norm, momentum in norms.items():
        norm.momentum, norm.training = momentum, False


@torch.no_grad()
def fill_nms(model: nn.Module, predict: Callable[[], Any]) -> None:
    """Set the threshold that lets about `CANDIDATES` boxes through, in each image of `predict`.

    With none at all, NMS would get up to 90,000 boxes, and cost far more than it ever does in use.
    """
    if not (settings := nms_settings(model)):
        return
    lowest: list[float] = []

    def record(boxes: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
        best = scores.topk(min(CANDIDATES, len(scores)))
        lowest.append(best.values[-1].item() if len(scores) > CANDIDATES else 0.0)
        kept = best.indices[:1]
        return torch.cat([boxes[kept], scores[kept, None]], 1), kept

    real = [config["nms"] for config in settings]
    for config in settings:  # mmcv's batched_nms takes a function in place of a name
        config["nms"] = {"type": record, "split_thr": math.inf}
    _settle_norms(model, predict)
    lowest.clear()
    predict()
    # Just below, since many boxes may share that score.
    threshold = min(lowest, default=0.0) * (1 - 2 * torch.finfo(torch.float32).eps)
    for config, nms in zip(settings, real, strict=True):
        config.update(nms=nms, score_thr=threshold)
