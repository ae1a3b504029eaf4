_base_ = __import__("mmdino").base_config("dino/dino-4scale_r50_8xb2-12e_coco.py")

custom_imports = dict(imports=["mmdino", "gated_layer", "aspect_term", "shift_noise"])
model = dict(
    decoder=dict(layer_cfg=dict(type="GatedDecoderLayer", gate_bias=2.0)),
    train_cfg=dict(criterion=dict(extra_terms=[dict(type="AspectTerm", weight=0.5)])),
    dn_cfg=dict(type="ShiftQueryGenerator"),
)
