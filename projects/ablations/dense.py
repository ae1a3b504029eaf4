# A small DN-DETR on BCCD. With no denoising it is DAB-DETR.
_base_ = "../bccd/dn_detr_r18_bccd.py"

optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.5))))
