_base_ = ["../_base_/dfine_m.py", "../_base_/dfine_schedule.py"]

train_cfg = dict(max_epochs=132)
optim_wrapper = dict(
    optimizer=dict(lr=2e-4), paramwise_cfg=dict(flat_decay_mult=0, backbone=dict(lr_mult=0.1))
)
default_hooks = dict(
    stages=dict(
        spans=dict(strong=(0, 120 / 132), multi_scale=(0, 120 / 132)),
        batch_augments=dict(multi_scale=dict(repeats=6)),
    )
)
