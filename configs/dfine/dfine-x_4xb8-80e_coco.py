_base_ = ["../_base_/dfine_x.py", "../_base_/dfine_schedule.py"]

train_cfg = dict(max_epochs=80)
optim_wrapper = dict(
    optimizer=dict(lr=2.5e-4, weight_decay=1.25e-4), paramwise_cfg=dict(backbone=dict(lr_mult=0.01))
)
default_hooks = dict(stages=dict(spans=dict(strong=(0, 72 / 80), multi_scale=(0, 72 / 80))))
