# How `mmdino init` fine-tunes any trained D-FINE or RT-DETR, whose model takes this one's place.
_base_ = ["../_base_/dfine_s.py", "../_base_/dfine_schedule.py"]

_image, _boxes, _strong, *_rest = _base_.train_pipeline
# Milder than COCO's: colours may tell a user's classes apart, and objects may be small already.
_strong.update(
    transforms=[
        dict(type="mmdino.LimitSize", scale=(1280, 1280)),
        dict(type="mmdino.DistortColour", hue=0.015, shuffle_channels=False),
        dict(type="Expand", ratio_range=(1, 2), prob=0.5),
        dict(type="mmdino.IoUCrop", prob=0.8, min_side=0.5),
    ]
)
train_pipeline = [_image, _boxes, _strong, *_rest]
del _image, _boxes, _strong, _rest
# The last batch stays, so that a set of fewer images than a batch trains too.
train_dataloader = dict(
    batch_size=4, num_workers=2, drop_last=False, dataset=dict(pipeline=train_pipeline)
)
val_dataloader = test_dataloader = dict(batch_size=4, num_workers=2)
val_evaluator = test_evaluator = dict(classwise=True)

# The warm-up, the decay, the stages and the average all follow max_epochs.
train_cfg = dict(max_epochs=12)
optim_wrapper = dict(
    optimizer=dict(lr=1e-4), paramwise_cfg=dict(flat_decay_mult=0, backbone=dict(norm_decay_mult=0))
)
auto_scale_lr = dict(base_batch_size=4)
param_scheduler = dict(warmup_steps=500, warmup_share=0.05, decay=(0.4, 1), final_ratio=0.05)
default_hooks = dict(
    stages=dict(
        spans=dict(strong=(0, 0.8), multi_scale=(0, 0.8)),
        batch_augments=dict(multi_scale=dict(spread=0.2, mode="bilinear")),
    ),
    small_batches=dict(type="mmdino.SmallBatchHook", least_images=4),
)
# The average spans a tenth of the steps so far, and at most 1,000.
custom_hooks = [
    dict(type="EMAHook", ema_type="mmdino.MomentumAnnealingEMA", momentum=0.001, gamma=10)
]
