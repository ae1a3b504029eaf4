_base_ = "realtime.py"

_weights = "https://github.com/lyuwenyu/storage/releases/download/v0.1/"
_weights += "ResNet18_vd_pretrained_from_paddle.pth"
model = dict(
    type="mmdino.RTDETR",
    backbone=dict(
        type="mmdino.ResNetVd",
        depth=18,
        out_indices=(1, 2, 3),
        norm_eval=False,
        init_cfg=dict(type="Pretrained", checkpoint=_weights),
    ),
    encoder=dict(fusion="CSP", fusion_channels=128, fusion_units=3, project=True),
)
del _weights
