# Fine-tuning with the paper's losses: DINO-R50 from mmdet's COCO weights.
_base_ = "../dino/dino-4scale_r50_8xb2-12e_coco.py"

load_from = (
    "https://download.openmmlab.com/mmdetection/v3.0/dino/dino-4scale_r50_8xb2-12e_coco/"
    "dino-4scale_r50_8xb2-12e_coco_20221202_182705-55b2bba2.pth"
)
train_dataloader = dict(dataset=dict(filter_cfg=None))
val_evaluator = test_evaluator = dict(classwise=True)
# With no `end`, the decay spans however many epochs the run has.
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=2, save_best="coco/bbox_mAP"))
