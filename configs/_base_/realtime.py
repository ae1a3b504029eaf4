# What RT-DETR and D-FINE share. The files of each size add the backbone and the widths.
model = dict(
    # RGB from 0 to 1.
    data_preprocessor=dict(
        type="DetDataPreprocessor", mean=[0, 0, 0], std=[255, 255, 255], bgr_to_rgb=True
    ),
    num_queries=300,
    neck=dict(type="mmdino.ChannelProjection", out_channels=256),
    encoder=dict(
        embed_dims=256,
        layer_cfg=dict(self_attn_cfg=dict(num_heads=8), ffn_cfg=dict(feedforward_channels=1024)),
    ),
    decoder=dict(
        num_layers=3,
        layer_cfg=dict(
            self_attn_cfg=dict(num_heads=8),
            cross_attn_cfg=dict(num_heads=8, num_points=4),
            ffn_cfg=dict(feedforward_channels=1024),
        ),
    ),
    bbox_head=dict(
        num_classes=80,
        sync_cls_avg_factor=True,
        loss_cls=dict(type="mmdino.VarifocalLoss", alpha=0.75, gamma=2.0, loss_weight=1.0),
        loss_bbox=dict(type="L1Loss", loss_weight=5.0),
        loss_iou=dict(type="GIoULoss", loss_weight=2.0),
    ),
    dn_cfg=dict(
        label_noise_scale=0.5,
        box_noise_scale=1.0,
        group_cfg=dict(dynamic=True, num_dn_queries=100),
        divisor="mean_boxes",
    ),
    train_cfg=dict(
        assigner=dict(
            type="HungarianAssigner",
            match_costs=[
                dict(type="FocalLossCost", weight=2.0),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", iou_mode="giou", weight=2.0),
            ],
        )
    ),
    test_cfg=dict(max_per_img=300, clip_boxes=False),
)
