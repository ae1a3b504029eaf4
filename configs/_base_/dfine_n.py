_base_ = "dfine_s.py"

_ffn = dict(feedforward_channels=512)
model = dict(
    backbone=dict(out_indices=(2, 3)),
    neck=dict(out_channels=128),
    encoder=dict(embed_dims=128, fusion_channels=21, fusion_units=2, layer_cfg=dict(ffn_cfg=_ffn)),
    decoder=dict(layer_cfg=dict(cross_attn_cfg=dict(num_points=[6, 6]), ffn_cfg=_ffn)),
)
del _ffn
