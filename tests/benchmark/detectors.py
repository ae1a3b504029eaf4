"""Detectors whose results are known, and small forms of mmdet's."""

import torch
from mmdet.models import BaseDetector
from mmdet.registry import MODELS
from mmengine.config import Config
from mmengine.structures import InstanceData

from mmdino import zoo
from tests.exports import NAMES


@MODELS.register_module(force=True)
class Oracle(BaseDetector):
    """Finds the boxes of an `Export`. Its label n is for the class `finds[n]`."""

    def __init__(self, finds=NAMES, can_train=True, test_cfg=None):
        super().__init__({"type": "DetDataPreprocessor"})
        self.finds, self.can_train = finds, can_train
        self.weight = torch.nn.Parameter(torch.ones(7))

    def predict(self, images, samples):
        for sample in samples:
            image = int(sample.img_path[-5]) if sample.img_path else 1
            present = [name for name in NAMES[: 1 + image % 3] if name in self.finds]
            low = torch.tensor([[18.0 * n + image % 5, 5 + 9 * n] for n in range(3)])
            corners = torch.cat([low, low + torch.tensor([14, 12])], 1)
            sample.pred_instances = InstanceData(
                bboxes=corners[list(map(NAMES.index, present))],
                labels=torch.tensor(list(map(self.finds.index, present)), dtype=torch.long),
                scores=torch.ones(len(present)),
            )
        return samples

    def loss(self, images, samples):
        if not self.can_train:
            raise RuntimeError("no gradient today")
        return {"loss": self.weight.sum()}

    _forward = extract_feat = None


def write_oracle(folder, export, classes=NAMES, training=None, **options):
    """A work folder as stock mmdet leaves it, less its logs."""
    steps = [{"type": "LoadImageFromFile"}, {"type": "PackDetInputs"}]
    dataset = {"type": "CocoDataset", "ann_file": str(export.file), "pipeline": steps}
    dataset |= {"data_prefix": {"img": str(export.images)}, "metainfo": {"classes": classes}}
    config = {
        "custom_imports": {"imports": [__name__]},
        "model": {"type": "Oracle", "finds": classes} | options,
        "test_dataloader": {"dataset": dataset},
        "train_dataloader": {"dataset": dataset | (training or {"ann_file": "gone.json"})},
    }
    folder.mkdir(parents=True)
    Config(config).dump(folder / "oracle.py")
    meta = {"dataset_meta": {"classes": classes}}
    torch.save({"state_dict": {"weight": torch.ones(7)}, "meta": meta}, folder / "epoch_1.pth")
    return folder


RESNET = {"backbone.depth": 18, "backbone.base_channels": 4, "neck.out_channels": 32}
RESNET |= {"neck.in_channels": [4, 8, 16, 32]}
HEAD = {"bbox_head.in_channels": 32, "bbox_head.feat_channels": 32, "bbox_head.stacked_convs": 1}
CSP = {"backbone.widen_factor": 0.125, "backbone.deepen_factor": 0.1, "neck.out_channels": 32}
CSP |= {"neck.in_channels": [32, 64, 128], **HEAD}
PADDING = {"data_preprocessor.batch_augments": [{"type": "BatchFixedSizePad", "size": (256, 256)}]}
SMALL = {
    "retinanet_r50_fpn_1x_coco": RESNET | HEAD | PADDING,
    "rtmdet_tiny_8xb32-300e_coco": CSP,
    "yolox_s_8xb8-300e_coco": CSP,
    "mask-rcnn_r50_fpn_1x_coco": RESNET
    | {f"{part}.in_channels": 32 for part in ("rpn_head", "roi_head.bbox_head")}
    | {f"roi_head.{kind}_roi_extractor.out_channels": 32 for kind in ("bbox", "mask")}
    | {"roi_head.mask_head": {"in_channels": 32, "conv_out_channels": 8, "num_convs": 1}}
    | {"rpn_head.feat_channels": 32, "roi_head.bbox_head.fc_out_channels": 32}
    | {"test_cfg.rpn.max_per_img": 50, "test_cfg.rcnn.max_per_img": 5}
    | {"train_cfg.rcnn.sampler.num": 16},
}


def write_small(name, folder):
    config = Config.fromfile(zoo.locate(name))
    config.merge_from_dict({f"model.{key}": value for key, value in SMALL[name].items()})
    config.dump(folder / f"{name}.py")
    return folder / f"{name}.py"
