"""What is compared: each arm is a config and its edits."""

from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from mmdino import zoo

HERE = Path(__file__).resolve().parent
RECIPE = zoo.load("dino/dino-4scale_r50_fast_8xb2-12e_coco.py")


class Arm(NamedTuple):
    label: str
    config: str
    edits: dict[str, Any]


class Study(NamedTuple):
    arms: tuple[str, ...]
    measures: tuple[str, ...]


_ALIGN = {"model.bbox_head.loss_cls": dict(type="mmdino.AlignLoss", loss_weight=2.0)}
_STABLE = {
    "model.bbox_head.loss_cls": dict(type="mmdino.StableLoss", loss_weight=6.0),
    "model.train_cfg.assigner.match_costs": [
        dict(type="mmdino.StableCost"),
        *RECIPE.model.train_cfg.assigner.match_costs[1:],
    ],
}
_IMPROVED = {
    "model.backbone.frozen_stages": -1,
    "model.bbox_head.loss_cls.loss_weight": 2.0,
    "model.dn_cfg.group_cfg.num_dn_queries": 300,
    "optim_wrapper.paramwise_cfg.custom_keys.sampling_offsets": dict(lr_mult=0.1),
}
_LOW_RATES = {
    "optim_wrapper.optimizer.lr": 4e-4,
    "optim_wrapper.paramwise_cfg.custom_keys.backbone.lr_mult": 0.1,
}
_MATCHES = {"model.train_cfg.assigner.early_matches": 2}
ARMS = {
    "dab": Arm("DAB-DETR", "dense.py", {"model.dn_cfg": None}),
    "dn": Arm("DN-DETR", "dense.py", {}),
    "unmasked": Arm("DN-DETR, no mask", "dense.py", {"model.dn_cfg.attention_mask": False}),
    "dino": Arm("DINO", "dino.py", {}),
    "plain": Arm("Plain denoising", "dino.py", {"model.dn_cfg.contrastive": False}),
    "none": Arm("No denoising", "dino.py", {"model.dn_cfg": None}),
    "static": Arm("Static queries", "dino.py", {"model.query_selection": "static"}),
    "once": Arm("Look forward once", "dino.py", {"model.look_forward": "once"}),
    "slow": Arm("Lower learning rates", "dino.py", _LOW_RATES),
    "improved": Arm("mmdet's improved settings", "dino.py", _IMPROVED),
    "stable": Arm("Stable loss and cost", "dino.py", _STABLE),
    "align": Arm("Align loss", "dino.py", _ALIGN),
    "matches": Arm("Align loss, 2 early matches", "dino.py", _ALIGN | _MATCHES),
    "averaged": Arm(
        "Align loss, averaging", "dino.py", {**_ALIGN, "custom_hooks": RECIPE.custom_hooks}
    ),
}
STUDIES = {
    "dn-detr": Study(("dab", "dn", "unmasked"), ("instability",)),
    "dino": Study(("dino", "plain", "none", "static", "once"), ("atd", "atd_small", "duplicates")),
    "recipe": Study(
        ("dino", "slow", "improved", "stable", "align", "matches", "averaged"), ("duplicates",)
    ),
}


def configure(arm: Arm, seed: int, options: dict[str, Any]) -> Config:
    config = Config.fromfile(HERE / arm.config)
    config.merge_from_dict(arm.edits)
    in_process = dict(num_workers=0, persistent_workers=False)  # the runs share the cores
    config.merge_from_dict(
        {
            "randomness": dict(seed=seed),
            "custom_hooks": [*config.get("custom_hooks", []), dict(type="mmdino.ConvergenceHook")],
            "train_cfg.val_interval": 1,
            "train_dataloader": in_process,
            "val_dataloader": dict(in_process, batch_size=11),  # BCCD's one size needs no padding
            "default_hooks.checkpoint": dict(interval=-1, save_last=False, save_best=None),
        }
    )
    config.merge_from_dict(options)
    return config
