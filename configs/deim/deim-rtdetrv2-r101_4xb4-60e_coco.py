_base_ = ["../_base_/rtdetr_r101.py", "../_base_/deim_schedule.py"]

model = dict(
    activation="SiLU",
    backbone=dict(frozen_stages=-1, norm_cfg=dict(type="BN", requires_grad=True), norm_eval=False),
    decoder=dict(position_layers=3),
    bbox_head=dict(loss_cls=dict(_delete_=True, type="mmdino.MatchabilityAwareLoss")),
)
train_cfg = dict(max_epochs=60)
train_dataloader = dict(batch_size=4)
auto_scale_lr = dict(base_batch_size=16)
optim_wrapper = dict(
    optimizer=dict(lr=2e-4),
    paramwise_cfg=dict(backbone=dict(lr_mult=0.01, norm_lr_mult=1, norm_decay_mult=0)),
)
param_scheduler = dict(decay=(34 / 60, 58 / 60))
default_hooks = dict(
    stages=dict(
        spans=dict(strong=(4 / 60, 58 / 60), dense=(4 / 60, 34 / 60), multi_scale=(0, 58 / 60))
    )
)
custom_hooks = [dict(_base_.custom_hooks[0], gamma=2000)]
