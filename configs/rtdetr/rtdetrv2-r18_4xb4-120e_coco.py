_base_ = ["../_base_/rtdetr_r18.py", "../_base_/rtdetr_schedule.py"]

train_cfg = dict(max_epochs=120)
optim_wrapper = dict(paramwise_cfg=dict(backbone=dict(lr_mult=1, norm_decay_mult=0)))
default_hooks = dict(stages=dict(spans=dict(strong=(0, 117 / 120), multi_scale=None)))
