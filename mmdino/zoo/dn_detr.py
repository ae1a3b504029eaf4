"""DAB-DETR, and DN-DETR, which is that with a table of labels."""

from dataclasses import replace

from mmdino.checkpoints.contents import State
from mmdino.errors import InputError
from mmdino.zoo.family import Args, AuthorsLayout, Edits, Family, register
from mmdino.zoo.renaming import CONDITIONAL_ATTENTION, DENSE, LABEL_TABLE, Rules

# The clamp of the inverse sigmoid in all the code of these authors.
LOGIT_EPS = {"decoder.logit_eps": 1e-3, "bbox_head.logit_eps": 1e-3}
RULES: Rules = [
    *DENSE,
    *CONDITIONAL_ATTENTION,
    ("refpoint_embed", "query_embedding"),
    ("bbox_embed", "bbox_head.fc_reg"),
]


def read_args(args: Args) -> Edits:
    temperatures = {float(args.get(f"pe_temperature{axis}", 20)) for axis in "HW"}
    if len(temperatures) > 1:
        raise InputError("Its pe_temperatureH and pe_temperatureW differ; mmdino has just one.")
    return LOGIT_EPS | {
        "positional_encoding.temperature": temperatures.pop(),
        "test_cfg.max_per_img": int(args.get("num_select", 300)),
    }


def _read_shapes(state: State) -> Edits:
    return {"num_patterns": len(state["patterns.weight"])} if "patterns.weight" in state else {}


_AUTHORS = AuthorsLayout(
    ("transformer.encoder.query_scale.layers.0.weight",), lambda _: RULES, read_args
)

DAB_DETR = register(
    Family(
        "DAB-DETR",
        type="DABDETR",
        config="dab_detr/dab-detr_r50_8xb2-50e_coco.py",
        markers=("encoder.query_scale.layers.0.weight",),
        has_stock_twin=True,
        read_shapes=_read_shapes,
        authors=_AUTHORS,
    )
)
DN_DETR = register(
    Family(
        "DN-DETR",
        type="DNDETR",
        config="dn_detr/dn-detr_r50_8xb2-50e_coco.py",
        markers=(*DAB_DETR.markers, LABEL_TABLE),
        read_shapes=_read_shapes,
        authors=replace(_AUTHORS, markers=(*_AUTHORS.markers, "label_enc.weight")),
    )
)
