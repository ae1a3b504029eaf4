_base_ = ["../_base_/dfine_m.py", "../_base_/deim_schedule.py"]

model = dict(
    activation="SiLU",
    bbox_head=dict(loss_cls=dict(_delete_=True, type="mmdino.MatchabilityAwareLoss")),
)
train_cfg = dict(max_epochs=102)
optim_wrapper = dict(
    optimizer=dict(lr=4e-4),
    paramwise_cfg=dict(backbone=dict(lr_mult=0.1, norm_lr_mult=1, norm_decay_mult=0)),
)
param_scheduler = dict(decay=(49 / 102, 90 / 102))
default_hooks = dict(
    stages=dict(
        spans=dict(
            strong=(4 / 102, 90 / 102), dense=(4 / 102, 49 / 102), multi_scale=(0, 90 / 102)
        ),
        batch_augments=dict(multi_scale=dict(repeats=6)),
    )
)
