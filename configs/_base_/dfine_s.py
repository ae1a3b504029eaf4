_base_ = "realtime.py"

model = dict(
    type="mmdino.DFINE",
    backbone=dict(
        type="mmdino.HGNetV2",
        arch="B0",
        out_indices=(1, 2, 3),
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/hgnetv2_b0.ssld_stage1_in22k_in1k"),
    ),
    encoder=dict(fusion="GELAN", fusion_channels=64, fusion_units=1),
    decoder=dict(layer_cfg=dict(cross_attn_cfg=dict(num_points=[3, 6, 3]))),
    dn_cfg=dict(uncross=True),
)
