_base_ = "rtdetr_r50.py"

_weights = "https://github.com/lyuwenyu/storage/releases/download/v0.1/"
_weights += "ResNet101_vd_ssld_pretrained_from_paddle.pth"
model = dict(
    backbone=dict(depth=101, init_cfg=dict(checkpoint=_weights)),
    neck=dict(out_channels=384),
    encoder=dict(
        hidden_dims=384,
        fusion_channels=384,
        layer_cfg=dict(ffn_cfg=dict(feedforward_channels=2048)),
    ),
)
del _weights
