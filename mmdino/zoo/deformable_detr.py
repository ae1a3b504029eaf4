"""Deformable DETR: plain, with box refinement, and in two stages."""

from typing import Any

from mmdino.checkpoints.contents import State
from mmdino.zoo import renaming
from mmdino.zoo.family import Args, AuthorsLayout, Edits, Family, TransformersLayout, register
from mmdino.zoo.renaming import Rules
from mmdino.zoo.shapes import heads_are_shared

OWN: Rules = [
    (r"query_embed\.", "query_embedding."),
    (r"reference_points\.", "reference_points_fc."),
    (r"pos_trans\.", "pos_trans_fc."),
]
DECODER_LAYER = r"(transformer\.decoder\.layers\.\d+\.)"
FROM_TRANSFORMERS: Rules = [
    (DECODER_LAYER + "multihead_attn", r"\1cross_attn"),
    # The authors number the norm after cross-attention first.
    (DECODER_LAYER + "norm([12])", lambda match: f"{match[1]}norm{3 - int(match[2])}"),
]


def _read_shapes(state: State) -> Edits:
    two_stage = "pos_trans_fc.weight" in state
    return {"as_two_stage": two_stage, "with_box_refine": not heads_are_shared(state)}


def _read_args(args: Args) -> Edits:
    return {"with_box_refine": args["with_box_refine"]} if "with_box_refine" in args else {}


def _as_args(settings: Args) -> Args:
    count = settings.get("two_stage_num_proposals", 300)
    return {"with_box_refine": settings.get("with_box_refine", False), "num_queries": count}


def _repeat_shared_heads(state: State, model: Any) -> None:
    """A safetensors file holds a tensor once, however many layers share it.

    With box refinement the layers have their own heads, but transformers 5 ties those for classes.
    """
    branches = model.decoder.num_layers + model.as_two_stage
    is_tied = not any("cls_branches.1." in name for name in state)
    shared = "cls_branches.0." if model.with_box_refine else "_branches.0."
    for name in [name for name in state if shared in name]:
        for branch in range(1, branches if is_tied or not model.with_box_refine else 0):
            state.setdefault(name.replace("_branches.0.", f"_branches.{branch}."), state[name])


DEFORMABLE_DETR = register(
    Family(
        "Deformable DETR",
        type="DeformableDETR",
        config="deformable_detr/deformable-detr_r50_16xb2-50e_coco.py",
        markers=("level_embed",),
        has_stock_twin=True,
        read_shapes=_read_shapes,
        authors=AuthorsLayout(
            ("transformer.level_embed",),
            lambda state: [*renaming.deformable(state), *OWN],
            _read_args,
            complete=_repeat_shared_heads,
        ),
        transformers=TransformersLayout("deformable_detr", FROM_TRANSFORMERS, _as_args),
        ranks_queries=lambda model: bool(model.get("as_two_stage")),
    )
)
