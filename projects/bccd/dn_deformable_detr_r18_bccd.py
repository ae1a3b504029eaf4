# A small DN-Deformable-DETR on the same data.
_base_ = "dino_r18_bccd.py"

_attention = dict(embed_dims=128, num_heads=4)
_ffn = dict(embed_dims=128, feedforward_channels=512)
model = dict(
    type="mmdino.DNDeformableDETR",
    as_two_stage=False,
    neck=dict(out_channels=128),
    encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
    decoder=dict(layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn)),
    positional_encoding=dict(num_feats=64),
    dn_cfg=dict(_delete_=True, group_cfg=dict(num_groups=5)),
)
del _attention, _ffn

optim_wrapper = dict(optimizer=dict(lr=4e-4))
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[10], gamma=0.1)]
train_cfg = dict(val_interval=4)
