"""What every head shares: set losses and detections."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from mmdet.models import DABDETRHead, DETRHead, DINOHead
from mmengine import dist
from mmengine.model import BaseModule
from torch import Tensor

from mmdino.building import build_part
from mmdino.errors import InputError
from mmdino.heads.detections import Detections, DetectionSettings
from mmdino.heads.iou_aware import IoUAwareLoss
from mmdino.heads.losses import Divisor, box_loss, class_loss
from mmdino.heads.supervision import Supervision
from mmdino.matching import HungarianAssigner
from mmdino.overriding import refuse_stock_methods
from mmdino.records import Decoded, DenoisingPlan, Outputs, Predictions, Size, Targets, box_scales
from mmdino.registry import MODELS
from mmdino.runtime import full_precision, is_float16_autocast, upload, widen
from mmdino.section import Section

Config = Mapping[str, Any]
TERMS = ("loss_cls", "loss_bbox", "loss_iou")
# The defaults are mmdet's, for all of its DETR heads.
LOSS_CLS = dict(type="CrossEntropyLoss", bg_cls_weight=0.1, class_weight=1.0)
LOSS_BBOX = dict(type="L1Loss", loss_weight=5.0)
LOSS_IOU = dict(type="GIoULoss", loss_weight=2.0)
PRIOR_LOGIT = -4.59511985013459  # of a 1% chance, where sigmoid classes start
INSTEAD = {
    "_init_layers": "__init__",
    "loss": "loss(outputs, targets)",
    "predict": "detect(predictions, sizes)",
    "": "loss(outputs, targets), or the assigner's match",
}


class SetHead(BaseModule):
    """Subclasses add the layers that predict. Those always run in float32."""

    def __init__(
        self,
        options: Section,
        assigner: HungarianAssigner | None,
        detection: DetectionSettings | None,
    ) -> None:
        refuse_stock_methods(type(self), SetHead, (DINOHead, DETRHead, DABDETRHead), INSTEAD)
        if assigner is not None:
            _check_assigner(type(assigner))
        super().__init__(init_cfg=options.take("init_cfg"))
        self.assigner, self.detection = assigner, detection or DetectionSettings()
        self.num_classes = options.count("num_classes")
        self.embed_dims = options.count("embed_dims", 256)
        self.sync_cls_avg_factor = options.flag("sync_cls_avg_factor", False)

        loss_cls = options.take("loss_cls", LOSS_CLS)
        if not isinstance(loss_cls, Mapping):
            raise options.error("loss_cls", "a dict")
        loss_cls, self.bg_cls_weight = dict(loss_cls), 0.0
        if isinstance(weight := loss_cls.get("class_weight"), int | float):
            self.bg_cls_weight = Section(f"{options.path}.loss_cls", loss_cls).number(
                "bg_cls_weight", weight
            )
            loss_cls.pop("bg_cls_weight", None)
            loss_cls["class_weight"] = [weight] * self.num_classes + [self.bg_cls_weight]
        self.loss_cls = _build_loss(loss_cls, f"{options.path}.loss_cls")
        self.loss_bbox, self.loss_iou = (
            _build_loss(options.take(name, default), f"{options.path}.{name}")
            for name, default in (("loss_bbox", LOSS_BBOX), ("loss_iou", LOSS_IOU))
        )
        if not hasattr(self.loss_cls, "use_sigmoid"):
            raise options.error("loss_cls", "a class loss, which has use_sigmoid")
        self.use_sigmoid = bool(self.loss_cls.use_sigmoid)
        self.cls_out_channels = self.num_classes + (not self.use_sigmoid)

    def forward(self, decoded: Decoded) -> Predictions:
        with full_precision(decoded.hidden.device):
            return self.predict_layers(decoded._replace(hidden=widen(decoded.hidden)))

    def predict_layers(self, decoded: Decoded) -> Predictions:
        raise NotImplementedError

    def detect(self, predictions: Predictions, sizes: Sequence[Size]) -> Detections:
        found = self.detection.select(predictions, self.use_sigmoid)
        return found._replace(corners=found.corners * box_scales(sizes, found.corners.device))

    def loss(self, outputs: Outputs, targets: Targets) -> dict[str, Tensor]:
        """The terms of every layer, under mmdet's names."""
        if self.assigner is None:
            raise InputError("Losses need model.train_cfg.assigner, which the config lacks.")
        layers, proposals, plan = outputs
        prefixes = [f"d{layer}." for layer in range(len(layers.boxes) - 1)] + [""]
        matching = layers
        if plan is not None:
            sizes = [plan.slots, layers.boxes.shape[2] - plan.slots]
            noised, matching = map(
                Predictions, layers.logits.split(sizes, 2), layers.boxes.split(sizes, 2)
            )
        losses: dict[str, Tensor] = {}
        may_overflow = is_float16_autocast()
        with full_precision(layers.boxes.device):
            divisors = self._divisors(matching, targets, plan)
            stacks = _stacks(matching, prefixes, proposals, self.assigner.early_matches)
            for names, predictions, matches in stacks:
                pairs = self.assigner.match(predictions, targets, may_overflow, matches)
                given = Supervision(predictions, targets, pairs)
                if matches > 1 and isinstance(self.loss_cls, IoUAwareLoss):
                    given.weights = self.loss_cls.pair_weights(given)
                losses |= _named(names, self._terms(given, *divisors[:2]))
            if plan is not None:
                terms = self._terms(Supervision(noised, targets, plan), *divisors[2:])
                losses |= _named([f"{prefix}dn_" for prefix in prefixes], terms)
        return losses

    def _terms(self, given: Supervision, of_classes: Divisor, of_boxes: Divisor) -> list[Tensor]:
        return [
            class_loss(self.loss_cls, given, self.num_classes, of_classes),
            box_loss(self.loss_bbox, given, of_boxes, in_pixels=False),
            box_loss(self.loss_iou, given, of_boxes, in_pixels=True),
        ]

    def _divisors(
        self, matching: Predictions, targets: Targets, plan: DenoisingPlan | None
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


def _build_loss(config: Any, path: str) -> Any:
    loss = build_part(MODELS, config, path)
    if type(loss).__module__.startswith("mmdet."):  # which would only object in the first step
        Section(path, config).choice("reduction", "mean", "sum", "none")
    return loss


def _check_assigner(kind: type[HungarianAssigner]) -> None:
    """`assign` serves stock heads alone, so a subclass that changes it must change `match` too."""
    if kind.assign is not HungarianAssigner.assign and kind.match is HungarianAssigner.match:
        raise InputError(
            f"{kind.__name__} overrides assign, which mmdino's heads never call. In place of "
            "assign, override match(predictions, targets, may_overflow, matches)."
        )


def _stacks(
    layers: Predictions, prefixes: list[str], proposals: Predictions | None, early_matches: int
) -> Iterator[tuple[list[str], Predictions, int]]:
    """The outputs that are matched together, with their names and the matches that a box gets."""
    if early_matches > 1:
        # One match in the last layer is what spares the model a suppression of duplicates.
        yield prefixes[-1:], Predictions(*(part[-1:] for part in layers)), 1
        prefixes, layers = prefixes[:-1], Predictions(*(part[:-1] for part in layers))
    if proposals is not None:
        prefixes = [*prefixes, "enc_"]
        layers = Predictions(*map(torch.cat, zip(layers, proposals, strict=True)))
    if prefixes:
        yield prefixes, layers, early_matches


def _named(prefixes: Sequence[str], terms: Sequence[Tensor]) -> dict[str, Tensor]:
    """In mmdet's order, which puts the last layer first."""
    names = [prefix + term for prefix in prefixes for term in TERMS]
    values = torch.stack(list(terms), 1).flatten().unbind()
    named = zip(names, values, strict=True)
    return dict(sorted(named, key=lambda item: "." in item[0] or item[0].startswith("enc_")))
