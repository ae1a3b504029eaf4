_base_ = ["../_base_/r50.py", "../_base_/coco.py", "../_base_/runtime.py"]

_attention = dict(embed_dims=256, num_heads=8, dropout=0.1)
_ffn = dict(embed_dims=256, feedforward_channels=2048, ffn_drop=0.1)
model = dict(
    type="mmdino.DETR",
    num_queries=100,
    backbone=dict(out_indices=(3,)),
    neck=dict(type="ChannelMapper", kernel_size=1, out_channels=256, act_cfg=None),
    encoder=dict(num_layers=6, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
    decoder=dict(
        num_layers=6,
        layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn),
    ),
    positional_encoding=dict(num_feats=128, normalize=True),
    bbox_head=dict(
        type="DETRHead",
        num_classes=80,
        loss_cls=dict(
            type="CrossEntropyLoss", class_weight=1.0, bg_cls_weight=0.1, loss_weight=1.0
        ),
        loss_bbox=dict(type="L1Loss", loss_weight=5.0),
        loss_iou=dict(type="GIoULoss", loss_weight=2.0),
    ),
    train_cfg=dict(
        assigner=dict(
            type="HungarianAssigner",
            match_costs=[
                dict(type="ClassificationCost", weight=1.0),
                dict(type="BBoxL1Cost", weight=5.0, box_format="xywh"),
                dict(type="IoUCost", iou_mode="giou", weight=2.0),
            ],
        )
    ),
    test_cfg=dict(max_per_img=100),
)
del _attention, _ffn

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=150, val_interval=1)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[100], gamma=0.1)]
