# What `mmdino init --preset dino-r18` inherits: a DINO that a CPU can train, on a ResNet-18.
_base_ = "dino_r50_fast.py"

load_from = None
_attention = dict(embed_dims=128, num_heads=8)
_ffn = dict(embed_dims=128, feedforward_channels=512)
model = dict(
    num_queries=100,
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.a1_in1k")),
    neck=dict(out_channels=128),
    encoder=dict(num_layers=1, layer_cfg=dict(self_attn_cfg=_attention, ffn_cfg=_ffn)),
    decoder=dict(
        num_layers=3,
        layer_cfg=dict(self_attn_cfg=_attention, cross_attn_cfg=_attention, ffn_cfg=_ffn),
    ),
    positional_encoding=dict(num_feats=64),
    bbox_head=dict(embed_dims=128, loss_cls=dict(loss_weight=2.0)),
)

_image, _boxes = dict(type="mmdino.LoadImage"), dict(type="LoadAnnotations", with_bbox=True)
_scales = [(side, side) for side in range(256, 385, 32)]
train_pipeline = [
    _image,
    _boxes,
    dict(type="RandomFlip", prob=0.5),
    dict(type="RandomChoiceResize", scales=_scales, keep_ratio=True),
    dict(type="PackDetInputs"),
]
test_pipeline = [
    _image,
    dict(type="Resize", scale=(320, 320), keep_ratio=True),
    _boxes,
    dict(type="PackDetInputs"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
del _attention, _ffn, _image, _boxes, _scales

# A new, narrow transformer with few steps ahead of it needs a high rate.
optim_wrapper = dict(
    optimizer=dict(lr=1.6e-3),
    paramwise_cfg=dict(_delete_=True, custom_keys=dict(backbone=dict(lr_mult=0.25))),
)
