_base_ = "detr_r101_8xb2-500e_coco.py"

model = dict(backbone=dict(type="mmdino.ResNetDC5"))
