"""The two ends of every detector: samples are unpacked here, and packed again here."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.models import DABDETR, DETR, DINO, FPN, BaseDetector, ChannelMapper
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmdino.config.building import blaming, build_part
from mmdino.config.options import Count, Options, checked, wrong
from mmdino.config.overriding import refuse_stock_methods
from mmdino.errors import InputError, diverged
from mmdino.models.backbones.conv_norm import ConvNorm
from mmdino.models.backbones.folded import run_backbone
from mmdino.models.backbones.recomputing import take_over_checkpointing
from mmdino.models.detectors.compiling import run_step
from mmdino.models.detectors.wiring import POSITIONAL_ENCODING, Wiring, stated, width_of
from mmdino.models.heads import SetHead
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.necks import ChannelProjection
from mmdino.models.necks.planning import LEVEL_COUNTS, build_neck
from mmdino.models.tiling.predicting import by_tiles
from mmdino.records import Outputs, Predictions, Queries, Size, Targets
from mmdino.registry import MODELS
from mmdino.utils.plain import Plain
from mmdino.utils.precision import Precision
from mmdino.utils.runtime import full_precision, is_cpu_bfloat16, lowered, upload, widen

Samples = list[DetDataSample]
INSTEAD = {
    "_init_layers": "__init__",
    "pre_decoder": "make_queries",
    "proposal": "make_queries",
    "": "transform, or replace a part by its type",
}
# Other necks may `view` a map in a way that needs its channels first in memory.
_takes_any_layout = Plain(
    *(ChannelProjection, ConvNorm),
    *(ChannelMapper, FPN, nn.ModuleList, ConvModule, nn.Conv2d),
    *(nn.GroupNorm, nn.BatchNorm2d, nn.SyncBatchNorm, nn.ReLU),
)


class SetDetector(BaseDetector):
    """Images -> backbone, neck -> encoder -> queries -> decoder -> head -> losses or detections.

    A subclass gives its `Wiring` first, and defines `make_queries`. Each dict below may name a
    registered `type`. The transformer's parts initialise themselves when they are built.

    Args:
        backbone: (B, 3, height, width) images -> a tuple of maps.
        neck: Those -> L maps with E channels. Its inputs and L follow from the backbone.
        encoder: A `Pyramid` of (N, E) tokens -> another. E is the `embed_dims` of its attention.
        decoder: (B, Q, E) queries and the pyramid -> (K, B, Q, E) hidden states.
        bbox_head: Those -> (K, B, Q, C) logits and (K, B, Q, 4) boxes. It has the loss modules.
        positional_encoding: The pyramid -> (N, E).
        num_queries: Q, not counting denoising queries.
        num_feature_levels: L.
        train_cfg: The `assigner` and, if it is not the default one, the `criterion`.
        test_cfg: `max_per_img`, `score_thr`, `one_label_per_box`, `clip_boxes`, `nms`, `nms_pre`.
        data_preprocessor: Normalises and pads the images.
        init_cfg: mmengine's.
    """

    config_path = "model"
    query_parts: ClassVar[tuple[str, ...]] = ()  # the tables that have a row for each query
    # Of the network's products. Weights, coordinates, scores and losses are always float32.
    precision: Precision = "float32"
    bbox_head: SetHead
    dn_query_generator: Any

    def __init_subclass__(cls, **options: Any) -> None:
        """Let `help` list the arguments that a subclass hands on."""
        super().__init_subclass__(**options)
        if cls.__doc__ and SetDetector.__doc__:  # python -OO drops both
            own, shared = inspect.cleandoc(cls.__doc__), inspect.cleandoc(SetDetector.__doc__)
            cls.__doc__ = own + "\n\nArgs:" * ("Args:" not in own) + shared.partition("Args:")[2]

    @checked()
    def __init__(
        self,
        wiring: Wiring,
        /,
        backbone: Any,
        neck: Any = None,
        encoder: Options | None = None,
        decoder: Options | None = None,
        bbox_head: Any = None,
        positional_encoding: Options | None = None,
        num_queries: Count = 100,
        num_feature_levels: Count | None = None,
        train_cfg: Options | None = None,
        test_cfg: Options | None = None,
        data_preprocessor: Any = None,
        init_cfg: Any = None,
    ) -> None:
        refuse_stock_methods(type(self), SetDetector, (DINO, DETR, DABDETR), INSTEAD)
        with blaming("model.data_preprocessor"):
            super().__init__(data_preprocessor, init_cfg)
        self.num_queries, self.multi_scale = num_queries, wiring.multi_scale
        self.train_cfg, self.test_cfg, self.dn_query_generator = train_cfg, test_cfg, None
        if not self.multi_scale and num_feature_levels not in (None, 1):
            raise wrong("model", "num_feature_levels", num_feature_levels, "1 in a dense model")
        sizes = dict(
            num_feature_levels=num_feature_levels, neck=neck, encoder=encoder, decoder=decoder
        )

        self.backbone = build_part(MODELS, backbone, "model.backbone")
        take_over_checkpointing(self.backbone)
        mean = getattr(self.data_preprocessor, "mean", None)
        channels = mean.numel() if isinstance(mean, Tensor) else None
        counts = stated(sizes, LEVEL_COUNTS)
        neck, self.neck_plan = build_neck(neck, counts, self.backbone, self.multi_scale, channels)
        if neck is not None:
            self.neck = neck
        self.embed_dims = width = width_of(sizes)
        self.num_feature_levels = self.neck_plan.levels if self.multi_scale else 1

        facts = {"embed_dims": width, "num_levels": self.num_feature_levels}
        parts = wiring.build_encoder(encoder, **facts), wiring.build_decoder(decoder, **facts)
        layers = parts[1].num_layers
        # mmdet's order of parameters, by which a stored optimiser finds them.
        self.bbox_head = wiring.build_head(
            bbox_head, train_cfg, test_cfg, decoder_layers=layers, **facts
        )
        self.positional_encoding = POSITIONAL_ENCODING.build(
            positional_encoding, "model.positional_encoding", num_feats=width // 2, **facts
        )
        self.encoder, self.decoder = parts
        if self.multi_scale and getattr(self.encoder, "reads_positions", True):
            self.level_embed = nn.Parameter(torch.randn(self.num_feature_levels, width))
        elif self.multi_scale and "type" in (positional_encoding or {}):
            raise InputError("model.positional_encoding would never run: the encoder reads none.")

    def init_weights(self) -> None:
        with blaming("the first weights from the model's init_cfg options"):
            super().init_weights()

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        """The matching queries and, if `scored`, any predictions that the encoder made for them."""
        raise NotImplementedError

    def encode(self, pyramid: Pyramid) -> Pyramid:
        positions = None
        if hasattr(self, "level_embed"):
            positions = self.positional_encoding(pyramid) + F.embedding(
                pyramid.levels, self.level_embed
            )
        elif not self.multi_scale:
            positions = self.positional_encoding(pyramid)
        # Tokens that are in bfloat16 would be widened by each sum with their positions.
        positions = None if positions is None else lowered(positions)
        return self.encoder(replace(pyramid, tokens=lowered(pyramid.tokens), positions=positions))

    def transform(self, pyramid: Pyramid, targets: Targets | None, all_layers: bool) -> Outputs:
        """Encode, make queries, decode and predict; with denoising if `targets` are given."""
        memory = self.encode(pyramid)
        queries, proposals = self.make_queries(memory, scored=all_layers)
        if targets is not None and self.dn_query_generator is not None:
            queries = self.dn_query_generator(queries, targets)
        decoded = self.decoder(queries, memory, self.bbox_head.regress, all_layers)
        return Outputs(self.bbox_head(decoded), proposals, queries.denoising)

    def select_levels(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        if not self.multi_scale:
            return maps[-1:]
        if len(maps) != self.num_feature_levels:
            raise InputError(
                f"The transformer has {self.num_feature_levels} levels, but the neck gives "
                f"{len(maps)}. Set model.num_feature_levels to match."
            )
        return maps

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
        if self.precision == "float32":  # a caller's autocast stands
            return self._run(images, sizes, targets, all_layers)
        with torch.autocast(images.device.type, torch.bfloat16):
            return self._run(images, sizes, targets, all_layers)

    def _run(
        self, images: Tensor, sizes: Sequence[Size], targets: Targets | None, all_layers: bool
    ) -> Outputs:
        maps = self.select_levels(self.extract_feat(images))
        channels = [level.shape[1] for level in maps]
        width = getattr(self.encoder, "input_dims", self.embed_dims)
        if set(channels) != {width}:
            raise InputError(
                f"The encoder is {width} wide, but its input maps have {channels} "
                "channels. Set model.neck.out_channels to match."
            )
        if len(maps[0]) != len(images):
            raise InputError(
                f"model.backbone gives maps of {len(maps[0])} images for a batch of {len(images)}."
            )
        pyramid = Pyramid.flatten(maps, (images.shape[2], images.shape[3]), sizes)
        if self.multi_scale or not (images.is_cpu and is_cpu_bfloat16()):
            return self.transform(pyramid, targets, all_layers)
        # Dense attention alone places these models' boxes. It is sensitive, and little of the work.
        with full_precision(images.device):
            return self.transform(
                replace(pyramid, tokens=widen(pyramid.tokens)), targets, all_layers
            )

    def loss(self, batch_inputs: Tensor, batch_data_samples: Samples) -> dict[str, Tensor]:
        """In eval mode there is no denoising, so this is a validation loss with no randomness."""
        sizes = image_sizes(batch_inputs, batch_data_samples)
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
        if not any("tiles" in sample for sample in batch_data_samples):
            results = self._detect(batch_inputs, batch_data_samples, rescale)
        elif not rescale:
            raise InputError(
                "Detections by tiles are in the original's pixels, so they need rescale."
            )
        else:
            results = [
                by_tiles(self, self._detect, image[None], sample, sample.pop("tiles"))
                if "tiles" in sample
                else self._detect(image[None], [sample])[0]
                for image, sample in zip(batch_inputs, batch_data_samples, strict=True)
            ]
        return self.add_detections(results, batch_data_samples)

    def _detect(self, images: Tensor, samples: Samples, rescale: bool = True) -> list[InstanceData]:
        sizes = image_sizes(images, samples)
        predictions = self.run(images, sizes, None, all_layers=False).layers
        return self.detections_of(predictions, sizes, samples, rescale)

    def detections_of(
        self, predictions: Predictions, sizes: Sequence[Size], samples: Samples, rescale: bool
    ) -> list[InstanceData]:
        """Each image's best boxes, whatever their scores."""
        corners, scores, labels, _ = self.bbox_head.detect(predictions, sizes)
        if rescale:
            # A pipeline that does not resize records no scale.
            factors = [[tuple(s.get("scale_factor", (1, 1))) * 2] for s in samples]
            corners = corners / upload(factors, torch.float32, corners.device)
        return [
            InstanceData(bboxes=corners[image], scores=scores[image], labels=labels[image])
            for image in range(len(sizes))
        ]

    def add_detections(self, results: list[InstanceData], samples: Samples) -> Samples:
        """Those above the threshold."""
        settings = self.bbox_head.detection
        if settings.score_thr or settings.nms:  # NMS fills its gaps with scores of 0
            results = [each[each.scores > settings.score_thr] for each in results]
        return self.add_pred_to_datasample(samples, results)

    def _forward(
        self, batch_inputs: Tensor, batch_data_samples: Samples | None = None
    ) -> tuple[Tensor, ...]:
        """The (K, B, Q, C) logits and the (K, B, Q, 4) boxes."""
        sizes = image_sizes(batch_inputs, batch_data_samples)
        return tuple(self.run(batch_inputs, sizes, None, all_layers=True).layers)

    def parse_losses(self, losses: dict[str, Any]) -> tuple[Tensor, dict[str, Tensor]]:
        """mmengine's sum, but with the logged values brought to the host in one transfer."""
        if not all("loss" in name and getattr(x, "ndim", 1) == 0 for name, x in losses.items()):
            return super().parse_losses(losses)
        terms = torch.stack(list(losses.values()))
        total = terms.sum()
        logged = torch.cat([total[None], terms]).detach().cpu()
        return total, dict(zip(["loss", *losses], logged, strict=True))


def image_sizes(images: Tensor, samples: Samples | None) -> list[Size]:
    """Before they were padded."""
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
