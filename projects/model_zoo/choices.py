"""The config that stands for each folder of mmdet's model zoo."""

import re
from typing import Any

from mmdino.zoo import STOCK_CONFIGS

NO_MODEL = "_base_", "common"
SMALL = re.compile(r"r18|r50|tiny|[-_]t[-_]")
# Where the rule of `config_of` would miss what the folder is about, the config's name has this.
ABOUT = {
    "cascade_rpn": "faster-rcnn",
    "dcn": "faster-rcnn_r50-dconv",
    "dcnv2": "faster-rcnn_r50-mdconv-c3",
    "deepsort": "mot17halftrain",
    "detectors": "detectors_cascade",
    "dsdl": "voc07",
    "gcnet": "gcb",
    "glip": "swin-t_a_fpn_dyhead_16xb2",
    "guided_anchoring": "ga-retinanet",
    "hrnet": "faster-rcnn_hrnetv2p-w18",
    "libra_rcnn": "libra-faster-rcnn",
    "mm_grounding_dino": "finetune_16xb4_1x_coco",
    "nas_fpn": "nasfpn",
    "qdtrack": "mot17halftrain",
    "regnet": "400MF",
    "res2net": "faster-rcnn",
    "simple_copy_paste": "scp",
    "sort": "sort_faster-rcnn_r50_fpn_8xb2-4e_mot17halftrain",
    "strongsort": "strongsort_yolox_x_8xb4-80e_crowdhuman-mot17",
    "yolo": "mobilenetv2",
}
HOURGLASS = {
    "model.backbone.stage_channels": [256, 16, 16, 16, 16, 16],
    "model.backbone.stage_blocks": [1] * 6,
}
YOLOX_TINY = {
    "model.detector.backbone": {"deepen_factor": 0.33, "widen_factor": 0.125},
    "model.detector.neck": {"in_channels": [32, 64, 128], "out_channels": 32, "num_csp_blocks": 1},
    "model.detector.bbox_head": {"in_channels": 32, "feat_channels": 32},
}
# What the rules of `cutting` cannot know.
EDITS: dict[str, dict[str, Any]] = {
    "bytetrack": YOLOX_TINY,
    "centripetalnet": HOURGLASS,
    "cornernet": HOURGLASS,
    "ocsort": YOLOX_TINY,
    "queryinst": {
        "model.test_cfg.rcnn.max_per_img": 100,  # it must keep every proposal
        # On a CPU, mmdet cannot paste a mask that lies outside the image, as untrained ones do.
        "model.roi_head.bbox_head.5.bbox_coder.clip_border": True,
    },
    "scnet": {"model.roi_head.feat_relay_head.in_channels": 32},
    "strongsort": YOLOX_TINY,
}


def folders() -> list[str]:
    return sorted(p.name for p in STOCK_CONFIGS.iterdir() if p.is_dir() and p.name not in NO_MODEL)


def config_of(folder: str) -> str:
    """The shortest name, of those with a small backbone if there are any."""
    paths = (STOCK_CONFIGS / folder).rglob("*.py")
    names = [path.relative_to(STOCK_CONFIGS / folder).as_posix() for path in paths]
    names = [name for name in names if ABOUT.get(folder, "") in name and "_tta" not in name]
    return f"{folder}/{min(names, key=lambda name: (not SMALL.search(name), len(name), name))}"
