"""Conditional DETR."""

from mmdino.zoo.family import AuthorsLayout, Family, TransformersLayout, register
from mmdino.zoo.renaming import CONDITIONAL_ATTENTION, DENSE, DETR_QUERIES_AND_BOXES

CONDITIONAL_DETR = register(
    Family(
        "Conditional DETR",
        type="ConditionalDETR",
        config="conditional_detr/conditional-detr_r50_8xb2-50e_coco.py",
        markers=("bbox_head.fc_reg.weight", "decoder.ref_point_head.layers.0.weight"),
        has_stock_twin=True,
        authors=AuthorsLayout(
            ("query_embed.weight", "transformer.decoder.layers.0.ca_qpos_sine_proj.weight"),
            lambda _: [*DENSE, *CONDITIONAL_ATTENTION, *DETR_QUERIES_AND_BOXES],
        ),
        transformers=TransformersLayout(
            "conditional_detr", [(r"(.*\.)multihead_attn", r"\1cross_attn")]
        ),
    )
)
