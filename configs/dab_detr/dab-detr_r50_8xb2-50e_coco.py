_base_ = ["../_base_/r50.py", "../_base_/coco.py", "../_base_/runtime.py"]

_attention = dict(embed_dims=256, num_heads=8)
_ffn = dict(embed_dims=256, feedforward_channels=2048, act_cfg=dict(type="PReLU"))
model = dict(
    type="mmdino.DABDETR",
    num_queries=300,
    num_patterns=0,
    backbone=dict(out_indices=(3,)),
    neck=dict(type="ChannelMapper", kernel_size=1, out_channels=256, act_cfg=None),
    encoder=dict(num_layers=6, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
    decoder=dict(
        num_layers=6,
        layer_cfg=dict(
            self_attn_cfg=_attention, cross_attn_cfg=dict(_attention, cross_attn=True), ffn_cfg=_ffn
        ),
    ),
    positional_encoding=dict(num_feats=128, normalize=True, temperature=20),
    bbox_head=dict(
        type="DABDETRHead",
        num_classes=80,
        sync_cls_avg_factor=True,
        loss_cls=dict(type="FocalLoss", use_sigmoid=True, gamma=2.0, alpha=0.25, loss_weight=1.0),
        loss_bbox=dict(type="L1Loss", loss_weight=5.0),
        loss_iou=dict(type="GIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(
        assigner=dict(
            type="HungarianAssigner",
            match_costs=[
                dict(type="FocalLossCost", weight=2.0, eps=1e-8),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", iou_mode="giou", weight=2.0),
            ],
        )
    ),
    test_cfg=dict(max_per_img=300),
)
del _attention, _ffn

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=50, val_interval=1)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[40], gamma=0.1)]
