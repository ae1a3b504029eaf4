_base_ = ["../_base_/rtdetr_r34.py", "../_base_/rtdetr_schedule.py"]

train_cfg = dict(max_epochs=72)
optim_wrapper = dict(
    paramwise_cfg=dict(flat_decay_mult=0, backbone=dict(lr_mult=0.1, norm_decay_mult=0))
)
default_hooks = dict(stages=dict(spans=dict(strong=(0, 1), multi_scale=(0, 1))))
