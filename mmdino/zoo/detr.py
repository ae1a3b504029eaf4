"""DETR."""

from mmdino.zoo.family import AuthorsLayout, Family, TransformersLayout, register
from mmdino.zoo.renaming import DENSE, DETR_QUERIES_AND_BOXES, LAYER, PACKED, Rules

RULES: Rules = [
    *DENSE,
    *DETR_QUERIES_AND_BOXES,
    (LAYER + PACKED, r"\1self_attn.attn.\2"),
    (LAYER + "multihead_attn", r"\1cross_attn.attn"),
]

DETR = register(
    Family(
        "DETR",
        type="DETR",
        config="detr/detr_r50_8xb2-150e_coco.py",
        markers=("bbox_head.fc_reg.weight",),
        has_stock_twin=True,
        authors=AuthorsLayout(
            ("transformer.decoder.layers.0.multihead_attn.in_proj_weight",), lambda _: RULES
        ),
        transformers=TransformersLayout("detr"),
        hub_models={"detr-r50": "hf://facebook/detr-resnet-50"},
        measured_thresholds={"hf://facebook/detr-resnet-50": 0.82},
    )
)
