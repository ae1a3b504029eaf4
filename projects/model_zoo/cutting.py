"""Cut a config of mmdet's down to one step on the drawn images, with the same kinds of parts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmdet.datasets import BaseVideoDataset, CocoDataset
from mmdet.registry import DATASETS
from mmengine.config import Config

from mmdino.zoo import STOCK_CONFIGS

SIDE = 128
SIZES = "scale", "scales", "img_scale", "crop_size", "size", "random_size_range", "border"
# Wherever the model has one of these options, it is at most this.
MOST = {
    "num_classes": 80,
    "num_queries": 20,
    "num_dn_queries": 6,
    "num_blocks": 1,
    "num_cp": 0,
    "num_points": 64,
    "stacked_convs": 3,
    "fc_out_channels": 32,
    "feedforward_channels": 32,
    "num": 8,
    "nms_pre": 50,
    "max_per_img": 10,
    "max_per_image": 10,
    "score_thr": 0.0,  # so that an untrained model has detections to process
}
WEIGHTS = "pretrained", "teacher_ckpt", "load_from"
THINNER = 8


def _dicts(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict):
        yield node
        node = list(node.values())
    for child in node if isinstance(node, list | tuple) else ():
        yield from _dicts(child)


def _small(size: Any) -> Any:
    if isinstance(size, list | tuple):
        return type(size)(map(_small, size))
    if not isinstance(size, int):
        return size
    return min(size, SIDE) if size >= 0 else -SIDE // 2  # Mosaic's border is minus half a side


def _thin(detector: dict[str, Any]) -> None:
    """Only a plain ResNet, and only where its neck says what it takes."""
    backbone, neck = detector["backbone"], detector.get("neck")
    neck = neck[0] if isinstance(neck, list) else neck or {}
    is_plain = backbone.get("type") == "ResNet" and "plugins" not in backbone
    is_plain &= backbone.get("norm_cfg", {}).get("type") != "GN"
    if is_plain and isinstance(neck.get("in_channels"), list):
        backbone["base_channels"] = 64 // THINNER
        neck["in_channels"] = [channels // THINNER for channels in neck["in_channels"]]


def _cut_model(model: dict[str, Any]) -> None:
    if isinstance(teacher := model.get("teacher_config"), str):
        taught = Config.fromfile(STOCK_CONFIGS / teacher.removeprefix("configs/"))
        model["teacher_config"] = {"model": taught.to_dict()["model"]}
    for part in _dicts(model):
        for key in MOST.keys() & part.keys():
            if isinstance(part[key], int | float):
                part[key] = min(part[key], MOST[key])
        if isinstance(start := part.get("init_cfg"), dict) and "checkpoint" in start:
            part["init_cfg"] = None
        if "layer_cfg" in part:  # a transformer's stack
            part["num_layers"] = 2
        if "backbone" in part:
            _thin(part)


def _on_drawn_images(dataset: dict[str, Any], data: Path) -> dict[str, Any]:
    """The same wrappers and pipelines, around the drawn annotations."""
    if "dataset" in dataset:
        once = {"times": 1} if "times" in dataset else {}
        return dataset | once | {"dataset": _on_drawn_images(dataset["dataset"], data)}
    if "datasets" in dataset:
        return dataset | {"datasets": [_on_drawn_images(d, data) for d in dataset["datasets"]]}
    kind = DATASETS.get(dataset["type"]) or CocoDataset
    kept = {
        key: dataset[key] for key in ("pipeline", "test_mode", "return_classes") if key in dataset
    }
    drawn = kept | {"type": "CocoDataset", "data_root": str(data), "ann_file": "coco.json"}
    if issubclass(kind, BaseVideoDataset):
        video = {"type": "BaseVideoDataset", "metainfo": {"classes": ("person",)}}
        return drawn | video | {"data_prefix": {"img_path": ""}}
    if dataset.get("proposal_file"):
        drawn["proposal_file"] = "proposals.pkl"
    return drawn | {"data_prefix": {"img": "", "seg": "."}}


def cut(name: str, data: Path, edits: dict[str, Any] | None = None) -> Config:
    """`name` is a path in mmdet's configs, `data` has what `draw` wrote, and `edits` come last."""
    config = Config.fromfile(STOCK_CONFIGS / name).to_dict()
    _cut_model(config["model"])
    for part in _dicts(config):
        part |= {key: False if part[key] is True else None for key in WEIGHTS if key in part}
        if not name.startswith("ssd/"):  # its last levels need all 300 pixels
            part |= {key: _small(part[key]) for key in SIZES if key in part}
        if "num_last_epochs" in part:  # or YOLOX would begin with its last stage
            part["num_last_epochs"] = -1
    for stage in ("train", "val", "test"):
        if loader := config.get(f"{stage}_dataloader"):
            loader |= {"num_workers": 0, "persistent_workers": False, "pin_memory": False}
            loader["batch_size"] = min(loader.get("batch_size", 1), 2)
            loader["dataset"] = _on_drawn_images(loader["dataset"], data)
        if evaluator := config.get(f"{stage}_evaluator"):
            is_coco = isinstance(evaluator, dict) and evaluator["type"] == "CocoMetric"
            config[f"{stage}_evaluator"] = (
                {"type": "CocoMetric", "ann_file": str(data / "coco.json")}
                | {"metric": evaluator.get("metric", "bbox")}
                if is_coco
                else []
            )
    if schedule := config.get("train_cfg"):
        length = "max_iters" if "max_iters" in schedule else "max_epochs"
        schedule |= {length: 1, "val_interval": 1, "val_begin": 1, "dynamic_intervals": None}
    config = Config(config, format_python_code=False)
    config.merge_from_dict(edits or {})
    return config
