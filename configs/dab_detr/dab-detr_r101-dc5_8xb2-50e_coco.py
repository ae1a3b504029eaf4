_base_ = "dab-detr_r101_8xb2-50e_coco.py"

model = dict(backbone=dict(type="mmdino.ResNetDC5"))
