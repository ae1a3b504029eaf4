_base_ = "dfine_s.py"

model = dict(
    backbone=dict(
        arch="B4",
        frozen_stages=0,
        norm_cfg=dict(type="BN", requires_grad=False),
        norm_eval=True,
        init_cfg=dict(checkpoint="hf://timm/hgnetv2_b4.ssld_stage1_in22k_in1k"),
    ),
    encoder=dict(fusion_channels=128, fusion_units=3),
    decoder=dict(num_layers=6),
)
