# A small DN-DETR on the same data, reading the backbone's stride-16 map.
_base_ = "dino_r18_bccd.py"

_attention = dict(embed_dims=128, num_heads=4)
_ffn = dict(embed_dims=128, feedforward_channels=512, act_cfg=dict(type="PReLU"))
model = dict(
    _delete_=True,
    type="mmdino.DNDETR",
    num_queries=60,
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=dict(
        _base_.model.backbone, num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=[2]
    ),
    neck=dict(
        type="ChannelMapper", in_channels=[256], kernel_size=1, out_channels=128, act_cfg=None
    ),
    encoder=dict(num_layers=2, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
    decoder=dict(
        num_layers=3,
        layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn),
    ),
    positional_encoding=dict(normalize=True, temperature=20),
    bbox_head=dict(_base_.model.bbox_head, type="DABDETRHead"),
    dn_cfg=dict(group_cfg=dict(num_groups=5)),
    train_cfg=_base_.model.train_cfg,
    test_cfg=dict(max_per_img=100),
)
del _attention, _ffn

optim_wrapper = dict(optimizer=dict(lr=4e-4))
train_cfg = dict(max_epochs=20, val_interval=4)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[16], gamma=0.1)]
