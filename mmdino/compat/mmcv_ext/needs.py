"""Which ops a model will call, as far as its parts tell without running it."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmcv import ops
from mmdet.models.task_modules import ScoreHLRSampler
from torch import nn

from mmdino.compat.mmcv_ext import SERVED, is_in_use, vision
from mmdino.compat.mmcv_ext.refusal import MissingOpError, missing_op
from mmdino.compat.mmcv_ext.roi_align import MAX_MODE

ALWAYS = {
    ops.CARAFE: "carafe_forward",
    ops.CARAFENaive: "carafe_naive_forward",
    ops.CARAFEPack: "carafe_forward",
    ops.DeformConv2d: "deform_conv_forward",
    ops.DeformRoIPool: "deform_roi_pool_forward",
    ops.ModulatedDeformConv2d: "modulated_deform_conv_forward",
    ops.PrRoIPool: "prroi_pool_forward",
    ops.RoIAlign: "roi_align_forward",
    ops.RoIPool: "roi_pool_forward",
    ops.SyncBatchNorm: "sync_bn_forward_output",
}
IN_TRAINING = {ScoreHLRSampler: "nms_match"}
IN_PREDICTION = {ops.MaskedConv2d: "masked_im2col_forward"}  # it trains with no mask


def _has_nms(config: Any) -> bool:
    if not isinstance(config, Mapping):
        return False
    nms = config.get("nms")
    is_plain = isinstance(nms, Mapping) and nms.get("type", "nms") == "nms"
    return is_plain or any(map(_has_nms, config.values()))


def _ops_called(model: nn.Module, trains: bool, predicts: bool) -> Iterator[tuple[str, str]]:
    """Each op, with the part that calls it."""
    known = ALWAYS | (IN_TRAINING if trains else {}) | (IN_PREDICTION if predicts else {})
    for path, module in model.named_modules(prefix="model"):
        for part in (module, getattr(module, "bbox_sampler", None)):
            name = f"{path} ({type(part).__name__})"
            if isinstance(part, ops.RoIAlign) and part.pool_mode == "max":
                yield MAX_MODE, name
            yield from ((op, name) for kind, op in known.items() if isinstance(part, kind))
    # A model calls NMS only once it finds something, which may be many epochs away.
    if predicts and _has_nms(getattr(model, "test_cfg", None)):
        yield "nms", "model.test_cfg.nms"


def missing_ops(model: nn.Module, trains: bool, predicts: bool) -> list[str]:
    """For each op that the model needs and this install lacks: who needs it, and the remedy."""
    if not is_in_use():
        return []
    problems: dict[str, str] = {}
    for op, part in _ops_called(model, trains, predicts):
        try:
            if op not in SERVED:
                raise missing_op(op)
            vision.kernels(next(model.parameters()).device.type)
        except MissingOpError as error:
            problems.setdefault(str(error), f"{part} cannot run. {error}")
    return list(problems.values())
