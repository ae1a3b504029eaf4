"""What every head shares: mmdet's loss options, and detections."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Literal

from mmdet.models import DABDETRHead, DETRHead, DINOHead
from mmengine.model import BaseModule
from torch import Tensor

from mmdino.config.building import build_part
from mmdino.config.options import Amount, Count, Options, check, checked, path_of, wrong
from mmdino.config.overriding import refuse_stock_methods
from mmdino.errors import InputError
from mmdino.models.heads.detections import Detections, DetectionSettings
from mmdino.models.losses import SetCriterion
from mmdino.models.matching import HungarianAssigner
from mmdino.records import Decoded, Outputs, Predictions, Size, Targets, box_scales
from mmdino.registry import MODELS
from mmdino.utils.runtime import full_precision, widen

# The defaults are mmdet's, for all of its DETR heads.
LOSS_CLS = dict(type="CrossEntropyLoss", bg_cls_weight=0.1, class_weight=1.0)
LOSS_BBOX = dict(type="L1Loss", loss_weight=5.0)
LOSS_IOU = dict(type="GIoULoss", loss_weight=2.0)
PRIOR_LOGIT = -4.59511985013459  # of a 1% chance, where sigmoid classes start
INSTEAD = {
    "_init_layers": "__init__",
    "loss": "loss(outputs, targets), or add a term to train_cfg.criterion",
    "predict": "detect(predictions, sizes)",
    "": "loss(outputs, targets), or the assigner's match",
}


class SetHead(BaseModule):
    """A subclass adds the layers that predict, and defines `predict_layers`. It runs in float32.

    Args:
        num_classes: Not counting the background.
        embed_dims: The model's width, E.
        loss_cls: The class loss. Its `use_sigmoid` decides whether there is a background logit.
        loss_bbox: The loss of boxes, from 0 to 1.
        loss_iou: The loss of corners, in pixels.
        sync_cls_avg_factor: Whether the class loss's divisor is averaged over processes.
        criterion: Builds the criterion from `train_cfg`. The detector supplies it.
        detection: From `test_cfg`. The detector supplies it.
        init_cfg: mmengine's.

    Attributes:
        class_parts: The layers that have a row for each class, which checkpoints pair by name.
        other_parts: The layers that are known to have none.
    """

    class_parts: ClassVar[tuple[str, ...]] = ()
    other_parts: ClassVar[tuple[str, ...]] = ()

    @checked()
    def __init__(
        self,
        num_classes: Count,
        embed_dims: Count = 256,
        loss_cls: Options = LOSS_CLS,
        loss_bbox: Options = LOSS_BBOX,
        loss_iou: Options = LOSS_IOU,
        sync_cls_avg_factor: bool = False,
        criterion: Callable[..., SetCriterion] | None = None,
        detection: DetectionSettings | None = None,
        init_cfg: Any = None,
    ) -> None:
        refuse_stock_methods(type(self), SetHead, (DINOHead, DETRHead, DABDETRHead), INSTEAD)
        super().__init__(init_cfg=init_cfg)
        self.num_classes, self.embed_dims = num_classes, embed_dims
        self.detection, path = detection or DetectionSettings(), path_of(self)

        options, background = dict(loss_cls), 0.0
        if isinstance(weight := options.get("class_weight"), int | float):
            background = options.pop("bg_cls_weight", weight)
            check(f"{path}.loss_cls", "bg_cls_weight", background, Amount)
            options["class_weight"] = [weight] * num_classes + [background]
        self.loss_cls = _build_loss(options, f"{path}.loss_cls")
        self.loss_bbox = _build_loss(loss_bbox, f"{path}.loss_bbox")
        self.loss_iou = _build_loss(loss_iou, f"{path}.loss_iou")
        if not hasattr(self.loss_cls, "use_sigmoid"):
            raise wrong(path, "loss_cls", loss_cls, "a class loss, which has use_sigmoid")
        self.use_sigmoid = bool(self.loss_cls.use_sigmoid)
        self.cls_out_channels = num_classes + (not self.use_sigmoid)
        self.criterion: SetCriterion | None = None
        if criterion is not None:
            self.criterion = criterion(
                head_loss=partial(getattr, self),  # so that a loss which is replaced later runs
                num_classes=num_classes,
                bg_cls_weight=background,
                sync_cls_avg_factor=sync_cls_avg_factor,
            )

    def _trained_by(self) -> SetCriterion:
        if self.criterion is None:
            raise InputError("Losses need model.train_cfg.assigner, which the config lacks.")
        return self.criterion

    @property
    def assigner(self) -> HungarianAssigner:
        return self._trained_by().matching.assigner

    @assigner.setter
    def assigner(self, assigner: HungarianAssigner) -> None:
        self._trained_by().matching.assigner = assigner

    def forward(self, decoded: Decoded) -> Predictions:
        """The predictions also carry the decoder's extra tensors, on to the loss terms."""
        with full_precision(decoded.hidden.device):
            own = self.predict_layers(decoded._replace(hidden=widen(decoded.hidden)))
        return Predictions(own.logits, own.boxes, {**decoded.extras, **own.extras})

    def predict_layers(self, decoded: Decoded) -> Predictions:
        """(K, B, Q, E) hidden states -> (K, B, Q, C) logits and (K, B, Q, 4) boxes."""
        raise NotImplementedError

    def regress(self, layer: int, hidden: Tensor) -> Tensor:
        """(B, Q, E) -> the (B, Q, 4) deltas by which a decoder moves this layer's anchors."""
        raise InputError(f"The decoder refines anchors, so {type(self).__name__} needs `regress`.")

    def detect(self, predictions: Predictions, sizes: Sequence[Size]) -> Detections:
        """The best boxes of the last layer, as corners in the pixels of images of these sizes."""
        detections = self.detection.select(predictions, self.use_sigmoid)
        scales = box_scales(sizes, detections.corners.device)
        return detections._replace(corners=detections.corners * scales)

    def loss(self, outputs: Outputs, targets: Targets) -> dict[str, Tensor]:
        return self._trained_by()(outputs, targets)


def _build_loss(config: Options, path: str) -> Any:
    loss = build_part(MODELS, config, path)
    if type(loss).__module__.startswith("mmdet."):  # which would only object in the first step
        check(path, "reduction", config.get("reduction", "mean"), Literal["mean", "sum", "none"])
    return loss
