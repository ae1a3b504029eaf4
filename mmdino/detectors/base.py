"""The two ends of every detector: samples are unpacked here, and packed again here."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor

from mmdino.backbones.folded import run_backbone
from mmdino.backbones.recomputing import take_over_checkpointing
from mmdino.detectors.compiling import run_step
from mmdino.detectors.neck_config import plan_neck
from mmdino.errors import diverged
from mmdino.heads import SetHead
from mmdino.layers.pyramid import Pyramid
from mmdino.records import Outputs, Predictions, Size, Targets
from mmdino.registry import MODELS
from mmdino.runtime import upload
from mmdino.section import Section

Samples = list[DetDataSample]


class SetDetector(BaseDetector):
    """Subclasses supply `transform`. The transformer's weights are initialised when it is built."""

    bbox_head: SetHead
    embed_dims: int

    def __init__(self, model: Section, multi_scale: bool) -> None:
        super().__init__(model.take("data_preprocessor"), model.take("init_cfg"))
        self.num_queries = model.count("num_queries", 100)
        if model.take("backbone") is None:
            raise model.error("backbone", "a dict")
        self.backbone = MODELS.build(model.take("backbone"))
        take_over_checkpointing(self.backbone)
        self.neck_plan = plan_neck(model, self.backbone, multi_scale)
        if self.neck_plan.config is not None:
            self.neck = MODELS.build(self.neck_plan.config)
        self.train_cfg, self.test_cfg = model.take("train_cfg"), model.take("test_cfg")

    def transform(self, pyramid: Pyramid, targets: Targets | None, all_layers: bool) -> Outputs:
        """Encode, make queries, decode and predict; with denoising if `targets` are given."""
        raise NotImplementedError

    def select_levels(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        raise NotImplementedError

    def forward(
        self, inputs: Tensor, data_samples: Samples | None = None, mode: str = "tensor"
    ) -> Any:
        return run_step(self, BaseDetector.forward, inputs, data_samples, mode)

    def train_step(self, data: Any, optim_wrapper: Any) -> dict[str, Tensor]:
        return run_step(self, BaseDetector.train_step, data, optim_wrapper)

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        return self.through_neck(run_backbone(self.backbone, batch_inputs))

    def through_neck(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        return self.neck(maps[self.neck_plan.first_map :]) if self.with_neck else maps

    def run(
        self, images: Tensor, sizes: Sequence[Size], targets: Targets | None, all_layers: bool
    ) -> Outputs:
        """`sizes` are the images' own, before they were padded at the bottom and right."""
        maps = self.select_levels(self.extract_feat(images))
        channels = [level.shape[1] for level in maps]
        if set(channels) != {self.embed_dims}:
            raise ValueError(
                f"The encoder is {self.embed_dims} wide, but its input maps have {channels} "
                "channels. Set model.neck.out_channels to match."
            )
        pyramid = Pyramid.flatten(maps, (images.shape[2], images.shape[3]), sizes)
        return self.transform(pyramid, targets, all_layers)

    def loss(self, batch_inputs: Tensor, batch_data_samples: Samples) -> dict[str, Tensor]:
        """In eval mode there is no denoising, so this is a validation loss with no randomness."""
        sizes = _sizes(batch_inputs, batch_data_samples)
        truth = [sample.gt_instances for sample in batch_data_samples]
        targets = Targets.pad(
            [instances.labels for instances in truth],
            [get_box_tensor(instances.bboxes) for instances in truth],
            sizes,
        )
        if targets.labels.device.type == "cpu":  # elsewhere, looking would cost a wait
            self._check_labels(targets, batch_data_samples)
        outputs = self.run(batch_inputs, sizes, targets if self.training else None, all_layers=True)
        try:
            return self.bbox_head.loss(outputs, targets)
        except FloatingPointError as error:
            raise diverged(str(error), batch_data_samples) from None

    def _check_labels(self, targets: Targets, samples: Samples) -> None:
        classes = self.bbox_head.num_classes
        for labels, sample in zip(targets.labels.numpy(), samples, strict=True):
            for label in labels[(labels < 0) | (labels >= classes)]:
                raise ValueError(
                    f"{sample.get('img_path', 'An image')} has a box with label {label}, but "
                    f"model.bbox_head.num_classes is {classes}, for labels 0 to {classes - 1}."
                )

    def predict(
        self, batch_inputs: Tensor, batch_data_samples: Samples, rescale: bool = True
    ) -> Samples:
        sizes = _sizes(batch_inputs, batch_data_samples)
        predictions = self.run(batch_inputs, sizes, None, all_layers=False).layers
        corners, scores, labels, _ = self.bbox_head.detect(predictions, sizes)
        if rescale:
            factors = [[tuple(sample.scale_factor) * 2] for sample in batch_data_samples]
            corners = corners / upload(factors, torch.float32, corners.device)
        results = [
            InstanceData(bboxes=corners[image], scores=scores[image], labels=labels[image])
            for image in range(len(sizes))
        ]
        if threshold := self.bbox_head.detection.score_thr:
            results = [found[found.scores > threshold] for found in results]
        return self.add_pred_to_datasample(batch_data_samples, results)

    def _forward(
        self, batch_inputs: Tensor, batch_data_samples: Samples | None = None
    ) -> Predictions:
        sizes = _sizes(batch_inputs, batch_data_samples)
        return self.run(batch_inputs, sizes, None, all_layers=True).layers

    def parse_losses(self, losses: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        """mmengine's sum, but with the logged values brought to the host in one transfer."""
        if not all("loss" in name and getattr(x, "ndim", 1) == 0 for name, x in losses.items()):
            return super().parse_losses(losses)
        terms = torch.stack(list(losses.values()))
        total = terms.sum()
        logged = torch.cat([total[None], terms]).detach().cpu()
        return total, dict(zip(["loss", *losses], logged, strict=True))


def _sizes(images: Tensor, samples: Samples | None) -> list[Size]:
    padded = images.shape[2], images.shape[3]
    if samples is None:
        return [padded] * len(images)
    sizes = [(int(sample.img_shape[0]), int(sample.img_shape[1])) for sample in samples]
    if len(sizes) != len(images) or not all(
        0 < h <= padded[0] and 0 < w <= padded[1] for h, w in sizes
    ):
        raise ValueError(
            f"The samples' img_shape values, {sizes}, do not fit a batch of {tuple(images.shape)}."
        )
    return sizes
