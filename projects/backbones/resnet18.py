# The small DINO on BCCD. Each other config here replaces `model.backbone`, and nothing else.
_base_ = "../../configs/finetune/dino_small.py"

model = dict(bbox_head=dict(num_classes=3), test_cfg=dict(max_per_img=100))

data_root = "{{$BCCD:../shared/data/bccd}}/"
_data = dict(data_root=data_root, data_prefix=dict(img="images/"))
train_dataloader = dict(dataset=dict(_data, ann_file="annotations/train.json"))
val_dataloader = dict(dataset=dict(_data, ann_file="annotations/val.json"))
test_dataloader = dict(dataset=dict(_data, ann_file="annotations/test.json"))
val_evaluator = dict(ann_file=data_root + "annotations/val.json")
test_evaluator = dict(ann_file=data_root + "annotations/test.json")
del _data

train_cfg = dict(val_interval=4)
randomness = dict(seed=0)
