_base_ = "dfine_l.py"

model = dict(
    reg_scale=8.0,
    backbone=dict(
        arch="B5", init_cfg=dict(checkpoint="hf://timm/hgnetv2_b5.ssld_stage1_in22k_in1k")
    ),
    neck=dict(out_channels=384),
    encoder=dict(
        hidden_dims=384,
        fusion_channels=192,
        layer_cfg=dict(ffn_cfg=dict(feedforward_channels=2048)),
    ),
)
