_base_ = "dfine_s.py"

model = dict(
    backbone=dict(
        arch="B2", init_cfg=dict(checkpoint="hf://timm/hgnetv2_b2.ssld_stage1_in22k_in1k")
    ),
    encoder=dict(fusion_channels=128, fusion_units=2),
    decoder=dict(num_layers=4),
)
