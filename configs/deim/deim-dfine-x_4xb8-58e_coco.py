_base_ = ["../_base_/dfine_x.py", "../_base_/deim_schedule.py"]

model = dict(
    activation="SiLU",
    backbone=dict(frozen_stages=-1, norm_cfg=dict(type="BN", requires_grad=True), norm_eval=False),
    bbox_head=dict(loss_cls=dict(_delete_=True, type="mmdino.MatchabilityAwareLoss")),
)
train_cfg = dict(max_epochs=58)
optim_wrapper = dict(
    optimizer=dict(lr=5e-4, weight_decay=1.25e-4), paramwise_cfg=dict(backbone=dict(lr_mult=0.01))
)
param_scheduler = dict(decay=(29 / 58, 50 / 58))
default_hooks = dict(
    stages=dict(
        spans=dict(strong=(4 / 58, 50 / 58), dense=(4 / 58, 29 / 58), multi_scale=(0, 50 / 58))
    )
)
