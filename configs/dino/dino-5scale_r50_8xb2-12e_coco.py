_base_ = "dino-4scale_r50_8xb2-12e_coco.py"

model = dict(backbone=dict(out_indices=(0, 1, 2, 3)))
