_base_ = "rtdetr_r18.py"

_weights = "https://github.com/lyuwenyu/storage/releases/download/v0.1/"
_weights += "ResNet50_vd_ssld_v2_pretrained_from_paddle.pth"
model = dict(
    backbone=dict(
        depth=50,
        frozen_stages=0,
        norm_cfg=dict(type="BN", requires_grad=False),
        norm_eval=True,
        init_cfg=dict(checkpoint=_weights),
    ),
    encoder=dict(fusion_channels=256),
    decoder=dict(num_layers=6),
)
del _weights
