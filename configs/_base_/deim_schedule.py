# How DEIM trains: mosaics and mixup in the stage "dense", and a cosine once that has ended.
_base_ = "dfine_schedule.py"

_image, _boxes, _strong, *_rest = _base_.train_pipeline
train_pipeline = [
    _image,
    _boxes,
    dict(
        type="mmdino.InStage",
        stage="dense",
        prob=0.5,
        transforms=[dict(type="mmdino.Mosaic", side=320), dict(type="mmdino.DistortColour")],
        otherwise=[_strong],
    ),
    *_rest,
]
del _image, _boxes, _strong, _rest
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))

param_scheduler = dict(warmup_steps=2000, warmup_power=2, final_ratio=0.5)
default_hooks = dict(stages=dict(batch_augments=dict(dense=dict(type="mmdino.BatchMixup"))))
