"""Checkpoints of the papers' own code, and transformers' DETR, which is that model renamed."""

from collections.abc import Mapping
from typing import Any

from mmdino import zoo
from mmdino.checkpoints.contents import State
from mmdino.conversion import renaming
from mmdino.conversion.records import Converted
from mmdino.conversion.shapes import Edits, count, read_shapes
from mmdino.errors import InputError

LABEL_TABLE = "dn_query_generator.label_embedding.weight"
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
# One script trains several models and stores all its settings. This model never reads these.
IGNORED = {"DN-Deformable-DETR": ("pre_norm", "transformer_activation")}


def _recognise(state: State) -> tuple[str, str, renaming.Rules]:
    """The model's name, the config that it starts from, and how its tensors are renamed."""
    if any("lvl_attn" in name for name in state):
        raise InputError(
            "It is the DN-DETR variant with a deformable encoder and a dense decoder (it has "
            "lvl_attn tensors), which mmdino does not have."
        )
    if "transformer.level_embed" in state:
        kernels = [v for k, v in state.items() if k.startswith("input_proj.") and v.dim() == 4]
        inputs = sum(kernel.shape[2] == 1 for kernel in kernels)
        rules = renaming.deformable(inputs, count(state, "transformer.decoder.layers"))
        if "transformer.decoder.norm.weight" in state:
            return "DINO", zoo.DINO, rules
        return "DN-Deformable-DETR", zoo.DN_DEFORMABLE_DETR, rules
    if "label_enc.weight" in state:
        return "DN-DETR", zoo.DN_DETR, renaming.DAB
    if "refpoint_embed.weight" in state:
        return "DAB-DETR", zoo.DAB_DETR, renaming.DAB
    return "DETR", zoo.DETR, renaming.DETR


def _read_args(args: Mapping[str, Any], name: str) -> Edits:
    args = {key: value for key, value in args.items() if key not in IGNORED.get(name, ())}
    for key, allowed in REQUIRED.items():
        if args.get(key, allowed[0]) not in allowed:
            raise InputError(
                f"It was trained with {key}={args[key]!r}, which mmdino does not have."
            )
    edits: Edits = {"test_cfg.clip_boxes": False}
    if name != "DETR":
        edits |= {"decoder.logit_eps": 1e-3, "bbox_head.logit_eps": 1e-3}
    if name == "DINO":
        edits["dn_cfg.divisor"] = "mean_boxes"
    # The other two models carry these settings and ignore them.
    if name not in ("DETR", "DN-Deformable-DETR"):
        temperatures = {float(args.get(f"pe_temperature{axis}", 20)) for axis in "HW"}
        if len(temperatures) > 1:
            raise InputError("Its pe_temperatureH and pe_temperatureW differ; mmdino has just one.")
        edits["positional_encoding.temperature"] = temperatures.pop()
        edits["test_cfg.max_per_img"] = int(args.get("num_select", 300))
    if activation := args.get("transformer_activation"):
        if activation not in ACTIVATIONS:
            raise InputError(f"Its activation, {activation!r}, is not one of {list(ACTIVATIONS)}.")
        for stack in ("encoder", "decoder"):
            edits[f"{stack}.layer_cfg.ffn_cfg.act_cfg.type"] = ACTIVATIONS[activation]
    return edits


def from_authors(state: State, args: Mapping[str, Any]) -> Converted:
    """`args` are the settings that the training script stored, if any."""
    name, base, rules = _recognise(state)
    state = renaming.rename(renaming.with_mmdets_swin(state), rules)
    config = zoo.load(base)
    for edits in (read_shapes(state, int(args.get("nheads", 8))), _read_args(args, name)):
        config.merge_from_dict({f"model.{key}": value for key, value in edits.items()})
    if config.model.get("query_selection") == "selected":  # no tensor shows how many
        config.model.num_queries = int(args["num_queries"])
    if args.get("dilation"):
        if config.model.backbone.type != "ResNet":
            raise InputError("Its Swin backbone is dilated, which mmdet's cannot be.")
        config.model.backbone.type = "mmdino.ResNetDC5"
    if name == "DINO" and LABEL_TABLE in state:
        # Training never reads the later rows.
        state[LABEL_TABLE] = state[LABEL_TABLE][: config.model.bbox_head.num_classes]
    converted = Converted(f"the authors' {name}", config, state)
    if "nheads" not in args:
        converted.assumed.append("the paper's attention heads, activation and position code")
    if "dilation" not in args and "level_embed" not in state:
        converted.assumed.append("a backbone that is not dilated (if it is, give --dc5)")
    return converted


def from_transformers(state: State, settings: Mapping[str, Any], dc5: bool) -> Converted:
    """`settings` is the model's config.json."""
    if settings.get("model_type") != "detr":
        raise InputError(f"Of transformers' models, {settings.get('model_type')!r} is not 'detr'.")
    if settings["encoder_attention_heads"] != settings["decoder_attention_heads"]:
        raise InputError("Its encoder and decoder differ in their number of attention heads.")
    args = {
        "nheads": settings["encoder_attention_heads"],
        "dilation": dc5 or settings.get("dilation"),
        "position_embedding": settings.get("position_embedding_type", "sine"),
        "transformer_activation": settings.get("activation_function"),
    }
    converted = from_authors(renaming.transformers_as_authors(state), args)
    converted.layout = "transformers' DETR"
    names, rows = settings.get("id2label", {}), converted.config.model.bbox_head.num_classes
    converted.is_coco = (rows, names.get("1"), names.get("90")) == (91, "person", "toothbrush")
    if not converted.is_coco:
        converted.classes = [str(names.get(str(row), f"LABEL_{row}")) for row in range(rows)]
    return converted
