_base_ = "rtdetr_r18.py"

_weights = "https://github.com/lyuwenyu/storage/releases/download/v0.1/"
_weights += "ResNet34_vd_pretrained_from_paddle.pth"
model = dict(
    backbone=dict(depth=34, init_cfg=dict(checkpoint=_weights)),
    decoder=dict(num_layers=4),
)
del _weights
