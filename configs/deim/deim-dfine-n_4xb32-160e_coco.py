_base_ = ["../_base_/dfine_n.py", "../_base_/deim_schedule.py"]

model = dict(
    activation="SiLU",
    bbox_head=dict(loss_cls=dict(_delete_=True, type="mmdino.MatchabilityAwareLoss")),
)
train_cfg = dict(max_epochs=160)
train_dataloader = dict(batch_size=32)
auto_scale_lr = dict(base_batch_size=128)
optim_wrapper = dict(
    optimizer=dict(lr=8e-4), paramwise_cfg=dict(flat_decay_mult=0, backbone=dict(lr_mult=0.5))
)
param_scheduler = dict(final_ratio=1)
default_hooks = dict(
    stages=dict(
        spans=dict(strong=(4 / 160, 148 / 160), dense=(4 / 160, 78 / 160), multi_scale=None)
    )
)
