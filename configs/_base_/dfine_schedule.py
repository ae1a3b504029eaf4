# How D-FINE trains, less what each size sets. RT-DETR and DEIM change a little of it.
_base_ = ["coco_realtime.py", "runtime.py"]

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=132, val_interval=1)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="mmdino.AdamW", lr=2e-4, weight_decay=1e-4),
    clip_grad=dict(max_norm=0.1, norm_type=2),
    constructor="mmdino.BackboneApart",
    paramwise_cfg=dict(norm_decay_mult=0, backbone=dict(lr_mult=0.1)),
)
param_scheduler = dict(type="mmdino.FlatCosineLR", by_epoch=False, warmup_steps=500)
auto_scale_lr = dict(enable=False, base_batch_size=32)
sync_bn = "torch"

default_hooks = dict(
    checkpoint=dict(max_keep_ckpts=2, save_best="coco/bbox_mAP"),
    # Spans are shares of the run, so they follow max_epochs.
    stages=dict(
        type="mmdino.StagesHook",
        spans=dict(strong=(0, 120 / 132), multi_scale=(0, 120 / 132)),
        batch_augments=dict(multi_scale=dict(type="mmdino.BatchResize", repeats=3)),
    ),
)
custom_hooks = [dict(type="EMAHook", ema_type="mmdino.ExpMomentumEMA", momentum=1e-4, gamma=1000)]
