_base_ = "resnet18.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="CSPNeXt",
        deepen_factor=0.167,
        widen_factor=0.375,
        norm_eval=True,
        init_cfg=dict(
            type="Pretrained",
            prefix="backbone.",
            checkpoint="https://download.openmmlab.com/mmdetection/v3.0/rtmdet/"
            "cspnext_rsb_pretrain/cspnext-tiny_imagenet_600e.pth",
        ),
    )
)
