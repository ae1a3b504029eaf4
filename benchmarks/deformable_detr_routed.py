# Stock Deformable DETR with its attention routed through our op, for `mmdino benchmark`.
_base_ = "mmdet::deformable_detr/deformable-detr_r50_16xb2-50e_coco.py"

custom_imports = dict(imports=["mmdino.fast_attention"])
