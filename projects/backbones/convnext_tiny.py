# Needs the `timm` extra.
_base_ = "resnet18.py"

model = dict(
    backbone=dict(_delete_=True, type="mmdino.TimmBackbone", model_name="convnext_tiny.fb_in1k")
)
