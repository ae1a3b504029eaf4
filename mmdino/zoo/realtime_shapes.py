"""The config of an RT-DETR or a D-FINE, from its tensors and what its file says."""

import re
from typing import Any

import torch
from mmengine.config import Config

from mmdino.checkpoints.contents import State
from mmdino.errors import InputError
from mmdino.models.backbones.hgnet import SIZES
from mmdino.zoo.configs import CONFIGS, load, stretches
from mmdino.zoo.family import Args, Edits
from mmdino.zoo.renaming import LABEL_TABLE, count
from mmdino.zoo.shapes import resnet_edits

GATE = "decoder.layers.0.gate.weight"
CROSS_ATTENTION = "decoder.layers.0.cross_attn."
# The authors store these beside the weights. They are settings here, or follow from the image.
NOT_WEIGHTS = re.compile(r"decoder\.(up|reg_scale|anchors|valid_mask|.*\.num_points_scale)")
DFINE_SIZES = {"B0": "s", "B2": "m", "B4": "l", "B5": "x"}
COARSEST_STRIDE = 32
INVALID_LOGIT = 5  # a valid proposal's numbers lie between 0.01 and 0.99


def _hgnet(state: State) -> str:
    for arch, size in SIZES.items():
        shown = (
            len(state["backbone.stem.stem1.conv.weight"]),
            count(state, "backbone.stages.0.blocks.0.layers"),
            len(state["backbone.stages.0.blocks.0.layers.0.conv.weight"]),
        )
        if shown == (size.stem[0], size.units, size.inner[0]):
            return arch
    raise InputError(f"Its HGNetV2 is none of the sizes {', '.join(SIZES)}.")


def _backbone(state: State, levels: int) -> Edits:
    stages = tuple(range(4 - levels, 4))
    if "backbone.stem.stem1.conv.weight" in state:
        return {"type": "mmdino.HGNetV2", "arch": _hgnet(state), "out_indices": stages}
    if "backbone.stem.0.weight" not in state:
        raise InputError("Its backbone is neither an HGNetV2 nor a ResNet-vd.")
    own = resnet_edits(state, len(state["backbone.stem.6.weight"]), stages)
    return {"type": "mmdino.ResNetVd", **own}


def _base(is_dfine: bool, is_deim: bool, backbone: Edits) -> Config:
    """The published recipe of the nearest size."""
    if is_dfine:
        size = DFINE_SIZES.get(backbone.get("arch", ""), "s")
        name = f"dfine-{'n' if len(backbone['out_indices']) < 3 else size}"
    else:
        name = f"rtdetrv2-r{min(backbone.get('depth', 18), 101)}"
    (path,) = CONFIGS.glob(f"*/{'deim-' * is_deim}{name}_*_coco.py")
    config = load(str(path))
    if config.model.backbone.type != backbone["type"]:
        config.model.backbone = {"norm_eval": False}
    return config


def _encoder(state: State, is_gelan: bool) -> Edits:
    block = "encoder.fpn_blocks.0." + "cv2.0." * is_gelan
    return {
        "embed_dims": len(state["memory_trans_fc.weight"]),
        "hidden_dims": len(state["neck.convs.0.conv.weight"]),
        "num_layers": count(state, "encoder.layers"),
        "fusion": "GELAN" if is_gelan else "CSP",
        "fusion_channels": len(state[f"{block}conv1.conv.weight"]),
        "fusion_units": count(state, f"{block}bottlenecks"),
        "project": count(state, "encoder.output_convs") > 0,
    }


def _points(state: State, heads: int, levels: int) -> int | list[int]:
    """A file has one over its level's count for each point, unless all levels have as many."""
    shares, counts = state.get(f"{CROSS_ATTENTION}num_points_scale"), list[int]()
    if shares is None:
        return len(state[f"{CROSS_ATTENTION}attention_weights.weight"]) // (heads * levels)
    while sum(counts) < len(shares):
        if not 0 < (share := shares[sum(counts)].item()) <= 1:
            raise InputError("Its num_points_scale does not give the points of each level.")
        counts.append(round(1 / share))
    return counts


def _shapes(state: State, args: Args, levels: int) -> Edits:
    encoder = _encoder(state, "encoder.fpn_blocks.0.cv1.conv.weight" in state)
    heads = args.get("nheads", 8)
    edits = {
        "neck.out_channels": encoder["hidden_dims"],
        "encoder": encoder,
        "encoder.layer_cfg.self_attn_cfg.num_heads": args.get("encoder_heads", 8),
        "decoder.position_layers": count(state, "decoder.query_pos_head.layers"),
        "decoder.num_layers": count(state, "decoder.layers"),
        "decoder.layer_cfg.self_attn_cfg.num_heads": heads,
        "decoder.layer_cfg.cross_attn_cfg.num_heads": heads,
        "decoder.layer_cfg.cross_attn_cfg.num_points": _points(state, heads, levels),
        "bbox_head.num_classes": len(state["bbox_head.cls_branches.0.bias"]),
    }
    for stack in ("encoder", "decoder"):
        hidden = len(state[f"{stack}.layers.0.ffn.layers.0.0.weight"])
        edits[f"{stack}.layer_cfg.ffn_cfg.feedforward_channels"] = hidden
    if GATE in state:
        hidden, inputs = state["bbox_head.quality_branches.0.layers.0.weight"].shape
        edits["bbox_head"] = {"quality_bins": inputs // 4 - 1, "quality_channels": hidden}
        edits["reg_max"] = len(state["bbox_head.reg_branches.0.4.bias"]) // 4 - 1
        for ours, name in (("reg_scale", "decoder.reg_scale"), ("reg_range", "decoder.up")):
            edits |= {ours: abs(float(state[name]))} if name in state else {}
    return edits | ({} if LABEL_TABLE in state else {"dn_cfg": None})


def _is_deim(state: State, args: Args, assumed: list[str]) -> bool:
    """DEIM changes the activations. That shows in an RT-DETR's tensors, but not in a D-FINE's."""
    if GATE not in state:
        shown = count(state, "decoder.query_pos_head.layers") > 2
        if args.get("deim") not in (None, shown):
            raise InputError(f"Its tensors show that it is {'not ' * (not shown)}DEIM's RT-DETR.")
        return shown
    if args.get("deim") is not None:
        return args["deim"]
    # DEIM's one Objects365 model kept the ReLU.
    name = args.get("file_name", "").lower()
    named = "deim" in name and not re.search(r"obj(ects?)?_?(365|2coco)|o365", name)
    assumed.append(
        "from its name that DEIM trained it, with SiLU (else give `mmdino convert` --no-deim)"
        if named
        else "D-FINE's own ReLU (if DEIM trained it, give `mmdino convert` the flag --deim)"
    )
    return named


def _refuse_known_faults(state: State, args: Args) -> None:
    _, keys, values = state["decoder.layers.0.self_attn.attn.in_proj_weight"].chunk(3)
    if torch.equal(keys, values):
        raise InputError(
            "Its decoder's keys and values have the same weights, as in an early, faulty copy of "
            "D-FINE-N on the hub. Download it again."
        )
    if "_dsp" in args.get("file_name", ""):
        raise InputError("Its name says that it samples discretely, which mmdino does not.")


def _image_size(state: State, levels: int) -> tuple[int, int] | None:
    """The (width, height) that the stored proposals, one for each cell, were made for."""
    logits = state.get("decoder.anchors", torch.empty(0, 4)).flatten(0, -2).float()
    # The last two valid ones are neighbours in a row of the coarsest map.
    centres = logits[logits.abs().amax(1) < INVALID_LOGIT][-2:, 0].sigmoid()
    if len(centres) < 2 or centres[0] >= centres[1]:
        return None
    columns = round(1 / centres.diff().item())
    rows, rest = divmod(len(logits), columns * sum(4**level for level in range(levels)))
    return None if rest else (COARSEST_STRIDE * columns, COARSEST_STRIDE * rows)


def _authors_settings(state: State, edits: Edits, levels: int) -> Args:
    """What a file of the authors' shows beyond its shapes, since it has no settings."""
    own: Edits = {}
    resize, assumed = {}, ["the papers' 8 attention heads, 300 queries and images of 640x640"]
    if size := _image_size(state, levels):
        width, height = resize["scale"] = size
        own |= {"encoder.transposed_grid": True} if width != height else {}
        assumed = ["the papers' 8 attention heads and 300 queries"]
    # R50-m trains six layers, and predicts with the third.
    shape = edits["backbone"].get("depth"), edits["encoder"]["fusion_channels"]
    if shape == (50, 128) and edits["decoder.num_layers"] == 6 and GATE not in state:
        own["decoder.num_layers"] = 3
        assumed.append("that it is R50-m, whose last three decoder layers only serve training")
    return {"edits": own, "resize": resize, "assumed": assumed}


def configure(state: State, args: Args) -> tuple[Config, list[str]]:
    """The config of a file of the authors' or of transformers', and what it had to assume.

    `state` has our names.
    """
    _refuse_known_faults(state, args)
    levels, assumed = count(state, "neck.convs"), list[str]()
    backbone = _backbone(state, levels)
    config = _base(GATE in state, _is_deim(state, args, assumed), backbone)
    edits = {"backbone": backbone} | _shapes(state, args, levels)
    if "nheads" not in args:
        args = _authors_settings(state, edits, levels)
    for key, value in (*edits.items(), *args["edits"].items()):
        config.merge_from_dict({f"model.{key}": value})
    for step in stretches(list(config.values())):
        step.update(args["resize"])
    return config, assumed + args["assumed"]


def complete(state: State, model: Any) -> None:
    """Make the tensors those of `model`: files have a few more, and lack those that are tied."""
    stored, layers = count(state, "decoder.layers"), model.decoder.num_layers
    for name in list(state):
        part = re.match(r"(decoder\.layers|bbox_head\.\w+)\.(\d+)(\..*)", name)
        if NOT_WEIGHTS.fullmatch(name) or (part and layers <= int(part[2]) < stored):
            del state[name]
    for name in [name for name in state if layers < stored and f"_branches.{stored}." in name]:
        state[name.replace(f".{stored}.", f".{layers}.", 1)] = state.pop(name)
    if LABEL_TABLE in state:  # the last row is the padding's zeros
        state[LABEL_TABLE] = state[LABEL_TABLE][: model.bbox_head.num_classes]
