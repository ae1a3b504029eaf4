# A DINO that a CPU can train, on an ImageNet ResNet-18, with the paper's losses and modest rates.
_base_ = "dino_r50.py"

load_from = None
_attention = dict(embed_dims=128, num_heads=4)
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
    positional_encoding=dict(num_feats=64, offset=-0.5, temperature=10000),
    bbox_head=dict(embed_dims=128),
)

_image, _boxes = dict(type="mmdino.LoadImage"), dict(type="LoadAnnotations", with_bbox=True)
_resize, _pack = dict(type="Resize", scale=(320, 320), keep_ratio=True), dict(type="PackDetInputs")
train_pipeline = [_image, _boxes, dict(type="RandomFlip", prob=0.5), _resize, _pack]
test_pipeline = [_image, _resize, _boxes, _pack]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
del _attention, _ffn, _image, _boxes, _resize, _pack

optim_wrapper = dict(optimizer=dict(lr=4e-4))
