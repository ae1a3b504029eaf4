"""Checkpoints of the papers' own code, and transformers', which are those renamed."""

from collections.abc import Callable
from typing import Any

from mmdino.apis.convert.records import Converted
from mmdino.checkpoints.contents import State
from mmdino.data.coco_categories import COCO_NAMES, COCO_ROWS
from mmdino.errors import InputError
from mmdino.zoo import renaming
from mmdino.zoo.family import FAMILIES, Args, AuthorsLayout, Edits, Family, names, recognise
from mmdino.zoo.shapes import config_for

ACTIVATIONS = {"relu": "ReLU", "gelu": "GELU", "prelu": "PReLU", "selu": "SELU"}
# Settings that change the network but no tensor, and the values that our models have.
REQUIRED: dict[str, list[Any]] = {
    "pre_norm": [False],
    "position_embedding": ["sine", "v2"],
    "decoder_sa_type": ["sa"],
    "decoder_module_seq": [["sa", "ca", "ffn"]],
    "nms_iou_threshold": [-1, 0],
    "two_stage_add_query_num": [0],
    "dec_layer_number": [None],
    "use_mqs": [False],
}


def _recognise(state: State) -> tuple[Family, AuthorsLayout, renaming.Rules]:
    if any("lvl_attn" in name for name in state):
        raise InputError(
            "It is the DN-DETR variant with a deformable encoder and a dense decoder (it has "
            "lvl_attn tensors), which mmdino does not have."
        )
    family = recognise(state, lambda family: family.authors.markers if family.authors else ())
    if family is None or family.authors is None:
        raise unknown_layout(state)
    return family, family.authors, family.authors.rules(state)


def unknown_layout(state: State) -> InputError:
    return InputError(
        f"It is none of {names()}, in the layout of their authors, of transformers or of mmdet: "
        f"its tensors begin with {', '.join(list(state)[:3])}."
    )


def _read_args(args: Args, layout: AuthorsLayout) -> Edits:
    args = {key: value for key, value in args.items() if key not in layout.unread_args}
    for key, allowed in REQUIRED.items():
        if args.get(key, allowed[0]) not in allowed:
            raise InputError(
                f"It was trained with {key}={args[key]!r}, which mmdino does not have."
            )
    edits: Edits = {"test_cfg.clip_boxes": False} | layout.read_args(args)
    if activation := args.get("transformer_activation"):
        if activation not in ACTIVATIONS:
            raise InputError(f"Its activation, {activation!r}, is not one of {list(ACTIVATIONS)}.")
        for stack in ("encoder", "decoder"):
            edits[f"{stack}.layer_cfg.ffn_cfg.act_cfg.type"] = ACTIVATIONS[activation]
    return edits


def from_authors(state: State, args: Args) -> Converted:
    """`args` are the settings that the training script stored, if any."""
    return _converted(state, args, *_recognise(state))


def _converted(
    state: State, args: Args, family: Family, layout: AuthorsLayout, rules: renaming.Rules
) -> Converted:
    state = renaming.rename(renaming.with_mmdets_swin(state), rules)
    if family.configure is not None:
        config, assumed = family.configure(state, args)
        layout.complete(state, config.model)
        return Converted(
            f"the authors' {family.name}", config, state, assumed=assumed, packs_coco=True
        )
    if args.get("deim") is not None:
        raise InputError(f"--deim is for D-FINE and RT-DETR, and it is a {family.name}.")
    config = config_for(family, state, int(args.get("nheads", 8)))
    config.merge_from_dict({f"model.{k}": value for k, value in _read_args(args, layout).items()})
    converted = Converted(f"the authors' {family.name}", config, state)
    if "query_embedding.weight" not in state:  # then no tensor shows how many there are
        if "num_queries" not in args:
            converted.assumed.append(f"{config.model.num_queries} queries")
        config.model.num_queries = int(args.get("num_queries", config.model.num_queries))
    if args.get("dilation"):
        if config.model.backbone.type != "ResNet":
            raise InputError("Its Swin backbone is dilated, which mmdet's cannot be.")
        config.model.backbone.type = "mmdino.ResNetDC5"
    layout.complete(state, config.model)
    if "nheads" not in args:
        converted.assumed.append("the paper's attention heads, activation and positional encoding")
    if "dilation" not in args and "level_embed" not in state:
        converted.assumed.append("a backbone that is not dilated (if it is, give --dc5)")
    return converted


def _image_processor(read: Callable[[str], Any]) -> Args | None:
    try:
        return read("preprocessor_config.json")
    except FileNotFoundError:
        return None


def _shared_args(settings: Args, flags: Args) -> Args:
    if settings["encoder_attention_heads"] != settings["decoder_attention_heads"]:
        raise InputError("Its encoder and decoder differ in their number of attention heads.")
    return {
        "nheads": settings["encoder_attention_heads"],
        "dilation": flags["dc5"] or settings.get("dilation"),
        "position_embedding": settings.get("position_embedding_type", "sine"),
        "transformer_activation": settings.get("activation_function"),
        "deim": flags["deim"],
    }


def from_transformers(state: State, read: Callable[[str], Any], flags: Args) -> Converted:
    """`read` gives a JSON file of the model's folder. `flags` are the user's `dc5` and `deim`."""
    settings = read("config.json")
    known = {
        kind: family
        for family in FAMILIES.values()
        if family.transformers
        for kind in (family.transformers.model_type, *family.transformers.other_types)
    }
    family = known.get(kind := settings.get("model_type", ""))
    if family is None or family.transformers is None or family.authors is None:
        raise InputError(
            f"Of transformers' models, {kind!r} is not {' or '.join(map(repr, known))}."
        )
    layout = family.transformers
    if family.configure is not None:
        args = layout.as_args({**settings, **flags, "processor": _image_processor(read)})
    else:
        args = {**_shared_args(settings, flags), **layout.as_args(settings)}
    state = renaming.rename(
        renaming.transformers_as_authors(state, layout.first_rules), layout.rules
    )
    converted = _converted(state, args, family, family.authors, family.authors.rules(state))
    converted.layout = f"transformers' {family.name}"
    labels, rows = settings.get("id2label", {}), converted.config.model.bbox_head.num_classes
    ends = "person", "toothbrush"
    converted.is_coco = (rows, labels.get("1"), labels.get("90")) == (COCO_ROWS, *ends)
    if (rows, labels.get("0"), labels.get("79")) == (len(COCO_NAMES), *ends):
        converted.classes = COCO_NAMES  # the hub spells some as Pascal VOC does, as "motorbike"
    elif not converted.is_coco:
        converted.classes = [str(labels.get(str(row), f"LABEL_{row}")) for row in range(rows)]
    return converted
