"""The two ends of every detector: samples are unpacked here, and packed again here."""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmdet.models import DABDETR, DETR, DINO, FPN, BaseDetector, ChannelMapper
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdino.backbones.folded import run_backbone
from mmdino.backbones.recomputing import take_over_checkpointing
from mmdino.building import blaming, build_part
from mmdino.detectors.compiling import run_step
from mmdino.detectors.neck_config import build_neck
from mmdino.errors import InputError, diverged
from mmdino.heads import SetHead
from mmdino.layers.pyramid import Pyramid
from mmdino.overriding import refuse_stock_methods
from mmdino.plain import Plain
from mmdino.records import Outputs, Predictions, Size, Targets
from mmdino.registry import MODELS
from mmdino.runtime import upload
from mmdino.section import Section

Samples = list[DetDataSample]
INSTEAD = {
    "_init_layers": "__init__",
    "pre_decoder": "make_queries (in DETR, transform)",
    "proposal": "make_queries",
    "": "transform",
}
# Other necks may `view` a map in a way that needs its channels first in memory.
_takes_any_layout = Plain(
    *(ChannelMapper, FPN, nn.ModuleList, ConvModule, nn.Conv2d),
    *(nn.GroupNorm, nn.BatchNorm2d, nn.SyncBatchNorm, nn.ReLU),
)


class SetDetector(BaseDetector):
    """Subclasses supply `transform`. The transformer's weights are initialised when it is built."""

    bbox_head: SetHead
    embed_dims: int

    def __init__(self, model: Section, multi_scale: bool) -> None:
        refuse_stock_methods(type(self), SetDetector, (DINO, DETR, DABDETR), INSTEAD)
        with blaming("model.data_preprocessor"):
            super().__init__(model.take("data_preprocessor"), model.take("init_cfg"))
        self.num_queries = model.count("num_queries", 100)
        self.backbone = build_part(MODELS, model.take("backbone"), "model.backbone")
        take_over_checkpointing(self.backbone)
        mean = getattr(self.data_preprocessor, "mean", None)
        channels = mean.numel() if isinstance(mean, Tensor) else None
        neck, self.neck_plan = build_neck(model, self.backbone, multi_scale, channels)
        if neck is not None:
            self.neck = neck
        self.train_cfg, self.test_cfg = model.take("train_cfg"), model.take("test_cfg")

    def init_weights(self) -> None:
        with blaming("the first weights from the model's init_cfg options"):
            super().init_weights()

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
        any_layout = not self.with_neck or _takes_any_layout(self.neck)
        return self.through_neck(run_backbone(self.backbone, batch_inputs, any_layout))

    def through_neck(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.with_neck:
            return maps
        first = self.neck_plan.first_map
        return self.neck(maps[first:] if first else maps)

    def run(
        self, images: Tensor, sizes: Sequence[Size], targets: Targets | None, all_layers: bool
    ) -> Outputs:
        """`sizes` are the images' own, before they were padded at the bottom and right."""
        maps = self.select_levels(self.extract_feat(images))
        channels = [level.shape[1] for level in maps]
        if set(channels) != {self.embed_dims}:
            raise InputError(
                f"The encoder is {self.embed_dims} wide, but its input maps have {channels} "
                "channels. Set model.neck.out_channels to match."
            )
        if len(maps[0]) != len(images):
            raise InputError(
                f"model.backbone gives maps of {len(maps[0])} images for a batch of {len(images)}."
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
            batch_data_samples,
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
                raise InputError(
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
            # A pipeline that does not resize records no scale.
            factors = [[tuple(s.get("scale_factor", (1, 1))) * 2] for s in batch_data_samples]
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
        raise InputError(
            f"The samples' img_shape values, {sizes}, do not fit a batch of {tuple(images.shape)}."
        )
    return sizes
