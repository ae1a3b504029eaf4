_base_ = "mmdet::dab_detr/dab-detr_r50_8xb2-50e_coco.py"

custom_imports = dict(imports=["mmdino", "denoising_dab_detr"])
model = dict(
    type="DenoisingDABDETR",
    dn_cfg=dict(box_noise_scale=0.4, group_cfg=dict(num_dn_queries=50)),
    train_cfg=dict(assigner=dict(type="mmdino.HungarianAssigner")),
)
