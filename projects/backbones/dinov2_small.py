# A plain ViT: the neck becomes a simple feature pyramid.
_base_ = "resnet18.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="mmdino.DINOv2",
        frozen_layers=6,
        init_cfg=dict(type="Pretrained", checkpoint="hf://facebook/dinov2-small"),
    )
)
