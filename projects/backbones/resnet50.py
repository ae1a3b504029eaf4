_base_ = "resnet18.py"

model = dict(backbone=dict(depth=50, init_cfg=dict(checkpoint="hf://timm/resnet50.a1_in1k")))
