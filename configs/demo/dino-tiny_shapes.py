# What `mmdino demo` trains: a DINO small enough to learn drawn shapes from scratch on a CPU.
_base_ = "../dino/dino-4scale_r50_8xb2-12e_coco.py"

_attention = dict(embed_dims=64, num_heads=4)
_ffn = dict(embed_dims=64, feedforward_channels=128)
model = dict(
    num_queries=20,
    backbone=dict(
        depth=18,
        base_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        frozen_stages=-1,
        norm_cfg=dict(requires_grad=True),
        norm_eval=False,
        init_cfg=None,
    ),
    neck=dict(out_channels=64, norm_cfg=dict(num_groups=8)),
    encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
    decoder=dict(
        num_layers=2,
        layer_cfg=dict(
            self_attn_cfg=dict(embed_dims=64, num_heads=4), cross_attn_cfg=_attention, ffn_cfg=_ffn
        ),
    ),
    positional_encoding=dict(num_feats=32),
    bbox_head=dict(num_classes=3, embed_dims=64),
    dn_cfg=dict(group_cfg=dict(num_dn_queries=12)),
    test_cfg=dict(max_per_img=20),
)

_shapes = dict(data_root="shapes/", metainfo=dict(classes=("disc", "square", "triangle")))
_load = [dict(type="mmdino.LoadImage"), dict(type="LoadAnnotations", with_bbox=True)]
train_dataloader = dict(
    batch_size=8,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(
        _shapes,
        ann_file="train.json",
        data_prefix=dict(img="train/"),
        pipeline=[*_load, dict(type="RandomFlip", prob=0.5), dict(type="PackDetInputs")],
    ),
)
val_dataloader = test_dataloader = dict(
    batch_size=8,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(
        _shapes,
        ann_file="val.json",
        data_prefix=dict(img="val/"),
        pipeline=[
            _load[0],
            dict(type="Resize", scale=(128, 128), keep_ratio=True),
            _load[1],
            dict(type="PackDetInputs"),
        ],
    ),
)
val_evaluator = test_evaluator = dict(ann_file="shapes/val.json")
del _attention, _ffn, _shapes, _load

optim_wrapper = dict(
    optimizer=dict(lr=2e-3), clip_grad=dict(max_norm=1.0), paramwise_cfg=dict(_delete_=True)
)
train_cfg = dict(max_epochs=8, val_interval=8)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.05, by_epoch=False, end=50),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, convert_to_iter_based=True, end=8),
]
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
randomness = dict(seed=0)
