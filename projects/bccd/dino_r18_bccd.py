# A small DINO on the BCCD blood smears. README.md has the commands and results.
_base_ = "../../configs/dino/dino-4scale_r50_8xb2-12e_coco.py"

_ffn = dict(ffn_cfg=dict(feedforward_channels=1024))
model = dict(
    num_queries=100,
    backbone=dict(depth=18, init_cfg=dict(checkpoint="hf://timm/resnet18.a1_in1k")),
    encoder=dict(num_layers=2, layer_cfg=_ffn),
    decoder=dict(num_layers=3, layer_cfg=_ffn),
    bbox_head=dict(num_classes=3),
    test_cfg=dict(max_per_img=100),
)

data_root = "{{$BCCD:../shared/data/bccd}}/"
_data = dict(
    data_root=data_root,
    metainfo=dict(classes=("RBC", "WBC", "Platelets")),
    data_prefix=dict(img="images/"),
)
_image, _boxes = dict(type="mmdino.LoadImage"), dict(type="LoadAnnotations", with_bbox=True)
_resize, _pack = dict(type="Resize", scale=(320, 240), keep_ratio=True), dict(type="PackDetInputs")
train_pipeline = [_image, _boxes, dict(type="RandomFlip", prob=0.5), _resize, _pack]
test_pipeline = [_image, _resize, _boxes, _pack]

train_dataloader = dict(
    dataset=dict(_data, ann_file="annotations/train.json", pipeline=train_pipeline)
)
val_dataloader = test_dataloader = dict(
    dataset=dict(_data, ann_file="annotations/val.json", pipeline=test_pipeline)
)
val_evaluator = test_evaluator = dict(ann_file=data_root + "annotations/val.json")
del _ffn, _data, _image, _boxes, _resize, _pack

default_hooks = dict(checkpoint=dict(max_keep_ckpts=2))
randomness = dict(seed=0)
