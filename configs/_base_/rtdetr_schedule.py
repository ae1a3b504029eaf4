# How RT-DETR trains: half of D-FINE's batch and rate, and longer ramps.
_base_ = "dfine_schedule.py"

train_dataloader = dict(batch_size=4)
optim_wrapper = dict(optimizer=dict(lr=1e-4))
auto_scale_lr = dict(base_batch_size=16)
param_scheduler = dict(warmup_steps=2000)
custom_hooks = [dict(_base_.custom_hooks[0], gamma=2000)]
