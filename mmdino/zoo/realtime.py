"""RT-DETR and D-FINE, with or without DEIM's training."""

from typing import Any

from mmdino.errors import InputError
from mmdino.zoo import realtime_names
from mmdino.zoo.family import Args, AuthorsLayout, Edits, Family, TransformersLayout, register
from mmdino.zoo.realtime_shapes import GATE, complete, configure

ACTIVATIONS = {"relu": "ReLU", "gelu": "GELU", "silu": "SiLU", "swish": "SiLU"}
# transformers' settings that change the network but no tensor, and the values that ours have.
REQUIRED: dict[str, list[Any]] = {
    "activation_function": ["silu", "swish"],
    "batch_norm_eps": [1e-5],
    "layer_norm_eps": [1e-5],
    "decoder_method": ["default"],
    "decoder_offset_scale": [0.5],
    "eval_idx": [-1],
    "eval_size": [None],
    "learn_initial_query": [False],
    "normalize_before": [False],
    "backbone_config.hidden_act": ["relu"],
    "backbone_config.downsample_in_bottleneck": [False],
    "backbone_config.downsample_in_first_stage": [False],
    "backbone_config.stem_strides": [[2, 1, 1, 2, 1]],
    "backbone_config.stage_downsample_strides": [[2, 2, 2, 2]],
    "encoder_activation_function": list(ACTIVATIONS),
    "decoder_activation_function": list(ACTIVATIONS),
}
FILTERS = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}  # by Pillow's numbers
OF_THE_PROCESSOR: dict[str, list[Any]] = {
    "do_resize": [True],
    "do_pad": [False, None],
    "resample": list(FILTERS),
}


def _check(settings: Args) -> None:
    coarsest = [len(settings.get("encoder_in_channels", "...")) - 1]
    for path, allowed in (REQUIRED | {"encode_proj_layers": [coarsest]}).items():
        group, _, key = path.rpartition(".")
        value = ((settings.get(group) or {}) if group else settings).get(key, allowed[0])
        if value not in allowed:
            raise InputError(f"It has {key}={value!r}, which mmdino does not have.")


def _images(processor: Args) -> tuple[Edits, Edits]:
    """The options of the data preprocessor and of the resizing."""
    unit = 1 / processor.get("rescale_factor", 1 / 255) if processor.get("do_rescale", True) else 1
    mean, std = [0] * 3, [1] * 3
    if processor.get("do_normalize"):
        mean, std = processor["image_mean"], processor["image_std"]
    size = {key: side for key, side in (processor.get("size") or {}).items() if side is not None}
    others = {
        k: processor[k] for k, x in OF_THE_PROCESSOR.items() if processor.get(k, x[0]) not in x
    }
    others |= {"size": size} if size and size.keys() != {"height", "width"} else {}
    if others:
        raise InputError(
            f"Its image processor has {others}, and mmdino converts only those that stretch images "
            "to a height and a width. To take the weights alone, as for fine-tuning, convert a "
            "copy of the folder without preprocessor_config.json."
        )
    scale = size.get("width", 640), size.get("height", 640)
    return (
        {"mean": [round(x * unit, 6) for x in mean], "std": [round(x * unit, 6) for x in std]},
        {"scale": scale, "interpolation": FILTERS[processor.get("resample", 2)]},
    )


def _as_args(settings: Args) -> Args:
    _check(settings)
    preprocessor, resize = _images(settings["processor"] or {})
    edits = {
        "data_preprocessor": preprocessor,
        "num_queries": settings.get("num_queries", 300),
        "test_cfg.max_per_img": settings.get("num_queries", 300),
        "encoder.temperature": settings.get("positional_encoding_temperature", 10000),
    }
    for stack, usual in (("encoder", "gelu"), ("decoder", "relu")):
        if (name := settings.get(f"{stack}_activation_function", usual)) != usual:
            edits[f"{stack}.layer_cfg.ffn_cfg.act_cfg.type"] = ACTIVATIONS[name]
    lacks = "the papers' images of 640x640, since it has no preprocessor_config.json"
    return {
        "nheads": settings.get("decoder_attention_heads", 8),
        "encoder_heads": settings.get("encoder_attention_heads", 8),
        # transformers has ReLU in the head, whatever trained the weights.
        "deim": bool(settings.get("deim")),
        "edits": edits,
        "resize": resize,
        "assumed": [lacks] * (settings["processor"] is None),
    }


def _authors(*markers: str) -> AuthorsLayout:
    markers = "decoder.query_pos_head.layers.0.weight", *markers
    return AuthorsLayout(markers, realtime_names.from_authors, complete=complete)


RTDETR = register(
    Family(
        "RT-DETR",
        type="RTDETR",
        config="rtdetr/rtdetrv2-r18_4xb4-120e_coco.py",
        markers=("decoder.query_pos_head.layers.0.weight",),
        configure=configure,
        authors=_authors(),
        transformers=TransformersLayout(
            "rt_detr",
            as_args=_as_args,
            other_types=("rt_detr_v2",),
            first_rules=realtime_names.FROM_TRANSFORMERS,
        ),
        hub_models={
            **{f"rtdetr-r{n}": f"hf://PekingU/rtdetr_r{n}vd" for n in (18, 50)},
            **{f"rtdetrv2-r{n}": f"hf://PekingU/rtdetr_v2_r{n}vd" for n in (18, 34, 50, 101)},
        },
        ranks_queries=lambda model: True,
    )
)
DFINE = register(
    Family(
        "D-FINE",
        type="DFINE",
        config="dfine/dfine-s_4xb8-132e_coco.py",
        markers=(*RTDETR.markers, GATE),
        configure=configure,
        authors=_authors("decoder.pre_bbox_head.layers.0.weight"),
        transformers=TransformersLayout(
            "d_fine",
            realtime_names.GELAN_FROM_TRANSFORMERS,
            _as_args,
            first_rules=realtime_names.FROM_TRANSFORMERS,
        ),
        # Those that went through Objects365 are for research only, so none has a short name.
        hub_models={
            f"dfine-{size[0]}": f"hf://ustc-community/dfine-{size}-coco"
            for size in ("nano", "small", "medium", "large", "xlarge")
        },
        ranks_queries=lambda model: True,
    )
)
