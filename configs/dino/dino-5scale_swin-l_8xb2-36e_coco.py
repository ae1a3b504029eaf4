_base_ = "dino-5scale_swin-l_8xb2-12e_coco.py"

train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=36, val_interval=1)
param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[27, 33], gamma=0.1)]
