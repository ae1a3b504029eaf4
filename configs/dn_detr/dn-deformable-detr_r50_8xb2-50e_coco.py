_base_ = "../dino/dino-4scale_r50_8xb2-12e_coco.py"

model = dict(
    type="mmdino.DNDeformableDETR",
    num_queries=300,
    as_two_stage=False,
    neck=dict(bias=True),
    positional_encoding=dict(offset=-0.5, temperature=10000),
    bbox_head=dict(logit_eps=1e-3),
    dn_cfg=dict(
        _delete_=True,
        label_noise_prob=0.2,
        center_noise_scale=0.4,
        size_noise_scale=0.4,
        group_cfg=dict(num_groups=5),
    ),
    train_cfg=dict(
        assigner=dict(
            match_costs=[
                dict(type="FocalLossCost", weight=2.0, eps=1e-8),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", iou_mode="giou", weight=2.0),
            ]
        )
    ),
    test_cfg=dict(max_per_img=100),
)

train_cfg = dict(max_epochs=50)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[40], gamma=0.1)]
