_base_ = ["../_base_/dfine_n.py", "../_base_/dfine_schedule.py"]

train_cfg = dict(max_epochs=160)
train_dataloader = dict(batch_size=32)
auto_scale_lr = dict(base_batch_size=128)
optim_wrapper = dict(
    optimizer=dict(lr=8e-4), paramwise_cfg=dict(flat_decay_mult=0, backbone=dict(lr_mult=0.5))
)
default_hooks = dict(stages=dict(spans=dict(strong=(0, 148 / 160), multi_scale=None)))
