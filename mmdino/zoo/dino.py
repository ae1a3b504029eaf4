"""DINO."""

from typing import Any

from mmdino.checkpoints.contents import State
from mmdino.zoo import dn_detr, renaming
from mmdino.zoo.dn_deformable_detr import ENCODES_ANCHORS
from mmdino.zoo.family import Args, AuthorsLayout, Edits, Family, register
from mmdino.zoo.renaming import LABEL_TABLE
from mmdino.zoo.shapes import heads_are_shared

MARKERS = "level_embed", ENCODES_ANCHORS, "decoder.norm.weight"


def _read_shapes(state: State) -> Edits:
    edits: Edits = {"bbox_head.share_pred_layer": heads_are_shared(state)}
    if "anchor_embedding.weight" in state:
        edits["query_selection"] = "static"
    elif "query_embedding.weight" not in state:
        edits["query_selection"] = "selected"
    return edits


def _read_args(args: Args) -> Edits:
    return dn_detr.read_args(args) | {"dn_cfg.divisor": "mean_boxes"}


def _cut_label_table(state: State, model: Any) -> None:
    """Training never reads the rows past the classes."""
    if LABEL_TABLE in state:
        state[LABEL_TABLE] = state[LABEL_TABLE][: model.bbox_head.num_classes]


DINO = register(
    Family(
        "DINO",
        type="DINO",
        config="dino/dino-4scale_r50_8xb2-12e_coco.py",
        markers=MARKERS,
        has_stock_twin=True,
        read_shapes=_read_shapes,
        authors=AuthorsLayout(
            tuple(f"transformer.{name}" for name in MARKERS),
            renaming.deformable,
            _read_args,
            complete=_cut_label_table,
        ),
        ranks_queries=lambda model: model.get("query_selection") != "static",
        has_fast_recipe=True,
    )
)
