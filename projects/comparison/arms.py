"""The detectors that are compared. Each is an edit of what `mmdino init --preset dino-r18` writes.

What an arm leaves alone is the same for all: the backbone and its weights, the images and their
sizes, the batch, AdamW with its clipping, and the averaging of weights.
"""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

from mmengine.config import Config

from mmdino import zoo

WIDTH = 128  # as DINO's, where COCO's configs have 256
STRIDES = [8, 16, 32, 64]  # as DINO's
GROUP_NORM = dict(type="GN", num_groups=32)  # lets new convolutions take a high learning rate
SCORE_THR = 0.01  # mmdet's 0.05 would cost AP, and DINO has no threshold


class Arm(NamedTuple):
    title: str
    rate: float  # the middle of the three learning rates that are tried first
    edit: Callable[[Config], None]


def _use_stock(config: Config, file: str, edits: dict[str, Any]) -> None:
    """Put one of mmdet's models, with a narrow FPN, on the preset's backbone."""
    stock = Config(dict(model=Config.fromfile(zoo.STOCK_CONFIGS / file).model))
    stock.model.backbone = config.model.backbone
    stock.model.neck = dict(
        type="FPN",
        in_channels=[128, 256, 512],
        out_channels=WIDTH,
        num_outs=len(STRIDES),
        norm_cfg=GROUP_NORM,
    )
    stock.merge_from_dict({f"model.{key}": value for key, value in edits.items()})
    config.model = stock.model


def _one_stage(config: Config) -> dict[str, Any]:
    return {
        "bbox_head.num_classes": config.model.bbox_head.num_classes,
        "bbox_head.in_channels": WIDTH,
        "bbox_head.feat_channels": WIDTH,
        "bbox_head.stacked_convs": 2,
        "bbox_head.norm_cfg": GROUP_NORM,
        "bbox_head.anchor_generator.strides": STRIDES,
        "test_cfg.score_thr": SCORE_THR,
        "test_cfg.max_per_img": config.model.test_cfg.max_per_img,
    }


def dino(config: Config) -> None:
    """The preset as it is."""


def dfine(config: Config) -> None:
    """The model of the preset `small`, whose average also covers its batch norms."""
    preset, dino = zoo.load("finetune/dfine_r18.py"), config.model
    config.model, config.custom_hooks = preset.model, preset.custom_hooks
    config.model.update(num_queries=dino.num_queries, test_cfg=dino.test_cfg)
    config.model.bbox_head.num_classes = dino.bbox_head.num_classes


def faster_rcnn(config: Config) -> None:
    # `init` gives DINO at least twice as many queries as the fullest image has boxes.
    proposals = 2 * config.model.num_queries
    edits = {
        "rpn_head.in_channels": WIDTH,
        "rpn_head.feat_channels": WIDTH,
        "rpn_head.anchor_generator.strides": STRIDES,
        "rpn_head.anchor_generator.scales": [2.5, 3.5],  # 20 to 224 pixels
        "roi_head.bbox_roi_extractor.out_channels": WIDTH,
        "roi_head.bbox_roi_extractor.featmap_strides": STRIDES[:3],
        "roi_head.bbox_head.in_channels": WIDTH,
        "roi_head.bbox_head.fc_out_channels": 512,
        "roi_head.bbox_head.num_classes": config.model.bbox_head.num_classes,
        "train_cfg.rpn_proposal.nms_pre": 2 * proposals,
        "train_cfg.rpn_proposal.max_per_img": 2 * proposals,
        "train_cfg.rcnn.sampler.num": 128,
        "train_cfg.rcnn.sampler.pos_fraction": 0.5,
        "test_cfg.rpn.nms_pre": 2 * proposals,
        "test_cfg.rpn.max_per_img": proposals,
        "test_cfg.rcnn.score_thr": SCORE_THR,
        "test_cfg.rcnn.max_per_img": config.model.test_cfg.max_per_img,
    }
    _use_stock(config, "_base_/models/faster-rcnn_r50_fpn.py", edits)


def retinanet(config: Config) -> None:
    edits = {
        "bbox_head.anchor_generator.octave_base_scale": 2.5,  # 20 to 254 pixels
        "bbox_head.reg_decoded_bbox": True,
        "bbox_head.loss_bbox": dict(type="GIoULoss", loss_weight=2.0),
    }
    _use_stock(config, "_base_/models/retinanet_r50_fpn.py", _one_stage(config) | edits)


def gfl(config: Config) -> None:
    edits = {
        "bbox_head.anchor_generator.octave_base_scale": 5,
        "bbox_head.reg_max": 8,  # cells from a point to a side; COCO's larger images need 16
    }
    _use_stock(config, "gfl/gfl_r50_fpn_1x_coco.py", _one_stage(config) | edits)


ARMS = {
    "dino": Arm("DINO", 1.6e-3, dino),
    "dfine": Arm("D-FINE", 1.6e-3, dfine),
    "faster-rcnn": Arm("Faster R-CNN", 8e-4, faster_rcnn),
    "retinanet": Arm("RetinaNet", 1.6e-3, retinanet),
    "gfl": Arm("GFL", 1.6e-3, gfl),
}


def configure(preset: Config, arm: Arm, rate: float, seed: int, minutes: float) -> Config:
    config = Config(copy.deepcopy(preset.to_dict()))
    arm.edit(config)
    config.optim_wrapper.optimizer.lr = rate
    config.randomness = dict(seed=seed)
    config.train_cfg, config.param_scheduler = dict(type="TimedLoop", minutes=minutes), None
    config.train_dataloader.sampler = dict(type="InfiniteSampler", shuffle=True)
    for stage in ("train", "val", "test"):  # a run keeps to its own threads
        config[f"{stage}_dataloader"].update(num_workers=0, persistent_workers=False)
    # The one validation saves the one checkpoint.
    config.default_hooks.checkpoint.update(by_epoch=False, interval=-1, save_last=False)
    config.log_processor.by_epoch = config.default_hooks.logger.log_metric_by_epoch = False
    return config
