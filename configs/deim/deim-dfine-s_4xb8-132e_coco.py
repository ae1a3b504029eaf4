_base_ = ["../_base_/dfine_s.py", "../_base_/deim_schedule.py"]

model = dict(
    activation="SiLU",
    bbox_head=dict(loss_cls=dict(_delete_=True, type="mmdino.MatchabilityAwareLoss")),
)
train_cfg = dict(max_epochs=132)
optim_wrapper = dict(
    optimizer=dict(lr=4e-4),
    paramwise_cfg=dict(backbone=dict(lr_mult=0.5, norm_lr_mult=1, norm_decay_mult=0)),
)
param_scheduler = dict(decay=(64 / 132, 120 / 132))
default_hooks = dict(
    stages=dict(
        spans=dict(
            strong=(4 / 132, 120 / 132), dense=(4 / 132, 64 / 132), multi_scale=(0, 120 / 132)
        ),
        batch_augments=dict(multi_scale=dict(repeats=20)),
    )
)
