_base_ = "../detr/detr_r50_8xb2-150e_coco.py"

_attention = dict(_delete_=True, embed_dims=256, num_heads=8, attn_drop=0.1)
model = dict(
    type="mmdino.ConditionalDETR",
    num_queries=300,
    decoder=dict(
        layer_cfg=dict(
            self_attn_cfg=dict(_attention, cross_attn=False),
            cross_attn_cfg=dict(_attention, cross_attn=True),
        )
    ),
    bbox_head=dict(
        type="ConditionalDETRHead",
        loss_cls=dict(
            _delete_=True,
            type="FocalLoss",
            use_sigmoid=True,
            gamma=2.0,
            alpha=0.25,
            loss_weight=2.0,
        ),
    ),
    train_cfg=dict(
        assigner=dict(
            match_costs=[
                dict(type="FocalLossCost", weight=2.0),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", iou_mode="giou", weight=2.0),
            ]
        )
    ),
)
del _attention

train_cfg = dict(max_epochs=50)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[40], gamma=0.1)]
