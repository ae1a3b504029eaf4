_base_ = "../dab_detr/dab-detr_r50_8xb2-50e_coco.py"

model = dict(
    type="mmdino.DNDETR",
    decoder=dict(logit_eps=1e-3),
    dn_cfg=dict(
        label_noise_prob=0.2,
        center_noise_scale=0.4,
        size_noise_scale=0.4,
        group_cfg=dict(num_groups=5),
    ),
)
