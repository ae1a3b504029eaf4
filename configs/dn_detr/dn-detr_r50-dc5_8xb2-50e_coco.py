_base_ = "dn-detr_r50_8xb2-50e_coco.py"

model = dict(backbone=dict(type="mmdino.ResNetDC5"))
