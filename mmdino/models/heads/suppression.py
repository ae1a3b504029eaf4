"""Non-maximum suppression, by mmcv's ops."""

from typing import Any, Literal

import torch
from mmcv.ops import batched_nms
from torch import Tensor

from mmdino.config.options import Amount, Share, Whole, checked, path_of, wrong
from mmdino.errors import InputError


class Suppression:
    """The options of `model.test_cfg.nms`, which are mmdet's.

    Args:
        iou_threshold: A box that overlaps a better one by more is removed, or its score lowered.
        type: `"nms"` removes, and `"soft_nms"` lowers.
        class_agnostic: Whether boxes of different classes suppress each other too.
        method: Of soft-NMS: how a score falls with the overlap. By default `"linear"`.
        sigma: Of soft-NMS: the width of the Gaussian. By default 0.5.
        min_score: Of soft-NMS: a box that falls below it is removed. By default 0.001.
    """

    @checked(offset=Literal[0], split_thr=Whole)
    def __init__(
        self,
        iou_threshold: Share | None = None,
        type: Literal["nms", "soft_nms"] = "nms",
        class_agnostic: bool = False,
        method: Literal["linear", "gaussian", "naive"] | None = None,
        sigma: Amount | None = None,
        min_score: Share | None = None,
    ) -> None:
        path, soft = path_of(self), {"method": method, "sigma": sigma, "min_score": min_score}
        self.is_soft, self.class_agnostic = type == "soft_nms", class_agnostic
        if not self.is_soft and iou_threshold is None:
            raise InputError(f"{path} needs the option 'iou_threshold'.")
        if not self.is_soft and (stated := [key for key in soft if soft[key] is not None]):
            raise InputError(f"{path}.{stated[0]} would do nothing without type='soft_nms'.")
        if sigma == 0:
            raise wrong(path, "sigma", sigma, "above 0")
        options = {"type": type, "iou_threshold": iou_threshold, **soft}
        self.options: dict[str, Any] = {k: v for k, v in options.items() if v is not None}

    def __call__(self, corners: Tensor, scores: Tensor, labels: Tensor) -> Tensor:
        """One image's (boxes, 4) corners -> their new scores, with 0 for those that are removed."""
        if not len(scores):
            return scores
        # mmcv keeps classes apart by shifting their boxes, which fails for negative corners.
        corners = corners - corners.min()
        kept, rows = batched_nms(corners, scores, labels, self.options, self.class_agnostic)
        return torch.zeros_like(scores).index_copy(0, rows, kept[:, -1])
