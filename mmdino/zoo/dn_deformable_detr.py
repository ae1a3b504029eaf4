"""DN-Deformable-DETR."""

from mmdino.zoo import renaming
from mmdino.zoo.dn_detr import LOGIT_EPS
from mmdino.zoo.family import AuthorsLayout, Family, register
from mmdino.zoo.shapes import heads_are_shared

ENCODES_ANCHORS = "decoder.ref_point_head.layers.0.weight"

DN_DEFORMABLE_DETR = register(
    Family(
        "DN-Deformable-DETR",
        type="DNDeformableDETR",
        config="dn_detr/dn-deformable-detr_r50_8xb2-50e_coco.py",
        markers=("level_embed", ENCODES_ANCHORS),
        read_shapes=lambda state: {"bbox_head.share_pred_layer": heads_are_shared(state)},
        authors=AuthorsLayout(
            ("transformer.level_embed", f"transformer.{ENCODES_ANCHORS}"),
            renaming.deformable,
            lambda _: dict(LOGIT_EPS),
            unread_args=("pre_norm", "transformer_activation"),
        ),
    )
)
