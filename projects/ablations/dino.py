# The `dino-r18` preset's network and rates on BCCD, with the DINO paper's losses.
_base_ = "../../configs/finetune/dino_small_fast.py"

model = dict(
    bbox_head=dict(num_classes=3, loss_cls=dict(type="FocalLoss", loss_weight=1.0)),
    train_cfg=dict(assigner=dict(early_matches=1)),
    test_cfg=dict(max_per_img=100),
)
custom_hooks = []

data_root = "{{$BCCD:../shared/data/bccd}}/"
_data = dict(data_root=data_root, data_prefix=dict(img="images/"))
train_dataloader = dict(dataset=dict(_data, ann_file="annotations/train.json"))
val_dataloader = test_dataloader = dict(dataset=dict(_data, ann_file="annotations/val.json"))
val_evaluator = test_evaluator = dict(ann_file=data_root + "annotations/val.json")
del _data
