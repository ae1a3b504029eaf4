# What `mmdino init --preset small` inherits: a D-FINE that a CPU can train, on a ResNet-18.
_base_ = "dfine.py"

_ffn = dict(feedforward_channels=512)
model = dict(
    num_queries=100,
    data_preprocessor=dict(mean=[123.675, 116.28, 103.53], std=[58.395, 57.12, 57.375]),
    # ImageNet's weights, with frozen norms and first stage.
    backbone=dict(
        _delete_=True,
        type="ResNet",
        depth=18,
        out_indices=(1, 2, 3),
        frozen_stages=1,
        norm_cfg=dict(type="BN", requires_grad=False),
        norm_eval=True,
        init_cfg=dict(type="Pretrained", checkpoint="hf://timm/resnet18.a1_in1k"),
    ),
    neck=dict(out_channels=128),
    encoder=dict(embed_dims=128, fusion_channels=32, layer_cfg=dict(ffn_cfg=_ffn)),
    decoder=dict(layer_cfg=dict(ffn_cfg=_ffn)),
    # DEIM's class loss trains a poor match fully, and at first all matches are poor.
    bbox_head=dict(loss_cls=dict(_delete_=True, type="mmdino.MatchabilityAwareLoss")),
)

_image, _boxes, _, _stretch, *_rest = _base_.train_pipeline
_stretch.update(scale=(320, 320))
# So short a run gains nothing from more than flips and sizes.
train_pipeline = [_image, _boxes, _stretch, *_rest]
test_pipeline = [_image, _stretch, _boxes, _base_.test_pipeline[-1]]
train_dataloader = dict(batch_size=2, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
del _ffn, _image, _boxes, _, _stretch, _rest

# A new, narrow network with few steps ahead of it needs a high rate.
optim_wrapper = dict(optimizer=dict(lr=1.2e-3), paramwise_cfg=dict(backbone=dict(lr_mult=0.25)))
auto_scale_lr = dict(base_batch_size=2)
# The encoder's norms are new, so they have no statistics to fall back on until they have trained.
default_hooks = dict(small_batches=dict(least_images=2))
# bfloat16, on a CPU that has it.
default_hooks["precision"] = dict(type="mmdino.PrecisionHook", cpu_only=True)
