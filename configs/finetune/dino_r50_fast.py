# What `mmdino init` inherits by default: the fast recipe, from mmdet's COCO weights.
_base_ = "../dino/dino-4scale_r50_fast_8xb2-12e_coco.py"

load_from = (
    "https://download.openmmlab.com/mmdetection/v3.0/dino/dino-4scale_r50_improved_8xb2-12e_coco/"
    "dino-4scale_r50_improved_8xb2-12e_coco_20230818_162607-6f47a913.pth"
)
# Small data and small batches: a frozen first stage, and half of COCO's learning rate.
model = dict(backbone=dict(frozen_stages=1), dn_cfg=dict(group_cfg=dict(num_dn_queries=100)))
optim_wrapper = dict(optimizer=dict(lr=1e-4))
train_dataloader = dict(dataset=dict(filter_cfg=None))
val_evaluator = test_evaluator = dict(classwise=True)
# With no `end`, the decay spans however many epochs the run has.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2, save_best="coco/bbox_mAP"))
