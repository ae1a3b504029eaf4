# COCO with the augmentation of RT-DETR and D-FINE. A schedule says how long its stage lasts.
_base_ = "coco.py"

_image, _boxes = dict(type="mmdino.LoadImage"), dict(type="LoadAnnotations", with_bbox=True)
# The weights expect Pillow's antialiased filter, and OpenCV's gives other pixels.
_stretch = dict(type="Resize", scale=(640, 640), keep_ratio=False, backend="pillow")
train_pipeline = [
    _image,
    _boxes,
    dict(
        type="mmdino.InStage",
        stage="strong",
        transforms=[
            dict(type="mmdino.DistortColour"),
            dict(type="Expand", ratio_range=(1, 4), prob=0.5),
            dict(type="mmdino.IoUCrop", prob=0.8),
        ],
    ),
    _stretch,
    dict(type="RandomFlip", prob=0.5),
    # Despite its name, keep_empty=True would drop an image that loses its boxes.
    dict(type="FilterAnnotations", min_gt_bbox_wh=(1, 1), keep_empty=False),
    dict(type="PackDetInputs"),
]
test_pipeline = [_image, _stretch, _boxes, _base_.test_pipeline[-1]]
del _image, _boxes, _stretch

train_dataloader = dict(
    batch_size=8,
    num_workers=4,
    batch_sampler=None,
    drop_last=True,
    dataset=dict(filter_cfg=None, pipeline=train_pipeline),
)
val_dataloader = test_dataloader = dict(batch_size=8, dataset=dict(pipeline=test_pipeline))
