# DINO's network, trained to converge sooner: docs/recipe.md. It has not been run on COCO.
_base_ = "dino-4scale_r50_improved_8xb2-12e_coco.py"

model = dict(
    bbox_head=dict(loss_cls=dict(_delete_=True, type="mmdino.AlignLoss", loss_weight=1.0)),
    train_cfg=dict(assigner=dict(early_matches=2)),
)
# The average spans a tenth of the steps so far, and at most 1,000, so it suits short runs too.
custom_hooks = [dict(type="EMAHook", ema_type="MomentumAnnealingEMA", momentum=0.001, gamma=10)]
