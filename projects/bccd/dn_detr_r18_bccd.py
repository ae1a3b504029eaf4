# A small DN-DETR on the same data, reading the backbone's stride-16 map.
_base_ = "dino_r18_bccd.py"

_attention = dict(embed_dims=128, num_heads=4)
_ffn = dict(embed_dims=128, feedforward_channels=512, act_cfg=dict(type="PReLU"))
model = dict(
    _delete_=True,
    type="mmdino.DNDETR",
    num_queries=120,
    data_preprocessor=_base_.model.data_preprocessor,
    backbone=dict(
        _base_.model.backbone, num_stages=3, strides=(1, 2, 2), dilations=(1, 1, 1), out_indices=[2]
    ),
    neck=dict(_base_.model.neck, out_channels=128),
    encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
    decoder=dict(
        num_layers=2,
        initial_focus=30,
        layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn),
    ),
    positional_encoding=dict(normalize=True, temperature=10000, offset=-0.5),
    bbox_head=dict(_base_.model.bbox_head, type="DABDETRHead"),
    dn_cfg=dict(group_cfg=dict(num_groups=5)),
    train_cfg=_base_.model.train_cfg,
    test_cfg=dict(max_per_img=100),
)
del _attention, _ffn

# Anchors start at half the image's size, and have few steps in which to shrink.
optim_wrapper = dict(
    optimizer=dict(lr=4e-4), paramwise_cfg=dict(custom_keys=dict(query_embedding=dict(lr_mult=20)))
)
train_cfg = dict(max_epochs=16, val_interval=4)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[13], gamma=0.1)]
