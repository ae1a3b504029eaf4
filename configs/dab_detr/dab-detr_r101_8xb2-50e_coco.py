_base_ = "dab-detr_r50_8xb2-50e_coco.py"

model = dict(backbone=dict(depth=101, init_cfg=dict(checkpoint="hf://timm/resnet101.tv_in1k")))
