"""mmdet's nested model dicts -> our typed options and our classes. The defaults are mmdet's."""

import logging
import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from mmcv.cnn import build_activation_layer
from mmengine.logging import print_log
from torch import nn

from mmdino.building import blaming
from mmdino.denoising import CdnQueryGenerator, DnQueryGenerator
from mmdino.errors import InputError
from mmdino.heads import SetHead
from mmdino.heads.detections import DetectionSettings
from mmdino.layers.options import (
    ConditionalOptions,
    CrossAttention,
    DecoderOptions,
    DeformableOptions,
    DenseOptions,
    EncoderOptions,
    FeedForwardOptions,
    SelfAttention,
    StackOptions,
)
from mmdino.layers.position import ImageCode
from mmdino.matching import HungarianAssigner
from mmdino.registry import MODELS, TASK_UTILS
from mmdino.section import Section

Head = TypeVar("Head", bound=SetHead)
Generator = TypeVar("Generator", CdnQueryGenerator, DnQueryGenerator)


def _ours(config: Any, path: str, registry: Any, wanted: type) -> tuple[Any, dict[str, Any]]:
    """The class that `config` names, and its arguments.

    Under the default scope mmengine would resolve a bare name such as DINOHead to mmdet's class.
    """
    if not isinstance(config, Mapping):
        raise InputError(f"{path} must be a dict, not {config!r}.")
    arguments = {key: value for key, value in config.items() if key != "_scope_"}
    kind = arguments.pop("type", wanted)
    if isinstance(kind, str):
        name = kind.removeprefix("mmdet.")
        kind = registry.parent.get(name) or registry.get(name)
    else:
        name = getattr(kind, "__name__", kind)
    # A user may have put a class of their own in the place of mmdet's.
    is_stock = isinstance(kind, type) and kind.__module__.startswith("mmdet.")
    found = registry.get(kind.__name__) if is_stock else kind
    if not (isinstance(found, type) and issubclass(found, wanted)):
        raise InputError(
            f"{path}.type is {name!r}, but must be {wanted.__name__!r} or a subclass of "
            f"mmdino's {wanted.__name__}."
        )
    return found, arguments


def _drop(arguments: dict[str, Any], path: str, **sources: str) -> None:
    """Options that stock mmdet accepts, and then overwrites."""
    for key, source in sources.items():
        if key in arguments:
            del arguments[key]
            message = f"{path}.{key} does nothing, as in mmdet: {source} takes its place."
            print_log(message, "current", logging.WARNING)


def read_head(model: Section, wanted: type[Head], width: int, **supplied: Any) -> Head:
    assigner = None
    if model.take("train_cfg"):
        config, path = model.child("train_cfg").take("assigner"), "model.train_cfg.assigner"
        kind, arguments = _ours(config, path, TASK_UTILS, HungarianAssigner)
        with blaming(path):
            assigner = kind(**arguments)
    path = "model.bbox_head"
    kind, arguments = _ours(model.take("bbox_head"), path, MODELS, wanted)
    _drop(arguments, path, train_cfg="model.train_cfg", test_cfg="model.test_cfg")
    if arguments.setdefault("embed_dims", width) != width:
        raise Section(path, arguments).error("embed_dims", _same_width(width))
    supplied |= {"assigner": assigner, "detection": DetectionSettings.read(model.child("test_cfg"))}
    _refuse_supplied(arguments, path, supplied)
    with blaming(path):
        return kind(**supplied, **arguments)


def _refuse_supplied(arguments: Mapping[str, Any], path: str, supplied: Iterable[str]) -> None:
    for key in sorted(arguments.keys() & supplied):
        raise InputError(f"{path} has no option '{key}': the detector supplies it.")


def read_denoising(
    model: Section, kind: type[Generator], classes: int, width: int
) -> Generator | None:
    config = model.take("dn_cfg")
    if config is None:
        return None
    if not isinstance(config, Mapping):
        raise model.error("dn_cfg", "a dict or None")
    arguments, path = dict(config), "model.dn_cfg"
    _drop(arguments, path, embed_dims="the model's width", num_matching_queries="model.num_queries")
    _refuse_supplied(arguments, path, ["num_classes"])
    return kind(classes, width, **arguments)


def _same_width(width: int) -> str:
    return f"{width}, the width of the encoder's attention"


def _check_width(section: Section, width: int) -> None:
    if section.count("embed_dims", width) != width:
        raise section.error("embed_dims", _same_width(width))


def _heads(section: Section, width: int) -> int:
    _check_width(section, width)
    section.choice("batch_first", True)
    section.choice("init_cfg", None)
    heads = section.count("num_heads", 8)
    if width % heads:
        raise section.error("num_heads", f"a divisor of the width, {width}")
    return heads


def read_dense(section: Section, width: int) -> DenseOptions:
    layer = section.child("dropout_layer")
    layer.choice("type", "Dropout")
    on_weights = section.number("attn_drop", 0, most=1)
    on_residual = layer.number("drop_prob", 0, most=1)
    if section.take("dropout") is not None:
        on_weights = on_residual = section.number("dropout", 0, most=1)
    on_output = 1 - (1 - section.number("proj_drop", 0, most=1)) * (1 - on_residual)
    return DenseOptions(width, _heads(section, width), on_weights, on_output)


def read_deformable(section: Section, width: int, levels: int) -> DeformableOptions:
    section.take("num_levels")  # checked with the other counts of levels
    section.count("im2col_step", 64)  # batches mmcv's op, and changes no result
    section.choice("norm_cfg", None)
    heads, value_width = _heads(section, width), int(width * section.number("value_proj_ratio", 1))
    if value_width < heads or value_width % heads:
        raise section.error("value_proj_ratio", f"such that {heads} heads divide the value's width")
    points, dropout = section.count("num_points", 4), section.number("dropout", 0.1, most=1)
    return DeformableOptions(width, heads, levels, points, value_width, dropout)


def read_norm(section: Section, width: int) -> Callable[[], nn.Module]:
    section.choice("type", "LN")
    eps, trained = section.number("eps", 1e-5), section.flag("requires_grad", True)
    return lambda: nn.LayerNorm(width, eps).requires_grad_(trained)


def _build_activation(config: Any, path: str) -> nn.Module:
    with blaming(path):
        return build_activation_layer(config)


def _read_stack(stack: Section, layer: Section, width: int) -> StackOptions:
    ffn = layer.child("ffn_cfg")
    _check_width(ffn, width)
    for section in (stack, layer, ffn):
        section.choice("init_cfg", None)
    ffn.choice("add_identity", True)
    ffn.choice("dropout_layer", None)
    ffn.choice("layer_scale_init_value", 0)
    activation = ffn.take("act_cfg", {"type": "ReLU", "inplace": True})
    feed_forward = FeedForwardOptions(
        ffn.count("feedforward_channels", 1024),
        ffn.count("num_fcs", 2, least=2),
        ffn.number("ffn_drop", 0, most=1),
        partial(_build_activation, activation, f"{ffn.path}.act_cfg"),
    )
    layers, checkpointed = stack.count("num_layers"), stack.count("num_cp", -1, least=-1)
    if checkpointed > layers:
        raise stack.error("num_cp", f"at most num_layers, {layers}")
    return StackOptions(
        layers, checkpointed, feed_forward, read_norm(layer.child("norm_cfg"), width)
    )


def read_encoder(
    encoder: Section, read_attention: Callable[[Section, int], SelfAttention]
) -> EncoderOptions[SelfAttention]:
    layer = encoder.child("layer_cfg")
    attention = layer.child("self_attn_cfg")
    width = attention.count("embed_dims", 256)
    return EncoderOptions(_read_stack(encoder, layer, width), read_attention(attention, width))


def read_decoder(
    decoder: Section,
    width: int,
    read_cross_attention: Callable[[Section, int], CrossAttention],
    read_self_attention: Callable[[Section, int], DenseOptions] = read_dense,
) -> DecoderOptions[CrossAttention]:
    decoder.choice("return_intermediate", True)
    layer = decoder.child("layer_cfg")
    return DecoderOptions(
        _read_stack(decoder, layer, width),
        read_self_attention(layer.child("self_attn_cfg"), width),
        read_cross_attention(layer.child("cross_attn_cfg"), width),
    )


def read_conditional_decoder(
    decoder: Section, width: int
) -> tuple[DecoderOptions[DenseOptions], ConditionalOptions]:
    keeps_positions = {}

    def read_attention(section: Section, width: int, cross: bool) -> DenseOptions:
        section.choice("cross_attn", cross)
        keeps_positions[cross] = section.flag("keep_query_pos", False)
        dropouts = (section.number(key, 0, most=1) for key in ("attn_drop", "proj_drop"))
        return DenseOptions(width, _heads(section, width), *dropouts)

    options = read_decoder(
        decoder, width, partial(read_attention, cross=True), partial(read_attention, cross=False)
    )
    decoder.choice("query_dim", 4)
    return options, ConditionalOptions(
        decoder.choice("query_scale_type", "cond_elewise", "cond_scalar", "fix_elewise"),
        decoder.flag("with_modulated_hw_attn", True),
        keeps_positions[True],
        decoder.number("initial_focus", 0),
    )


def read_image_code(model: Section, width: int) -> ImageCode:
    section = model.child("positional_encoding")
    section.choice("init_cfg", None)
    if 2 * section.count("num_feats", width // 2) != width:
        raise section.error("num_feats", f"half of {_same_width(width)}")
    scale = section.number("scale", 2 * math.pi)
    return ImageCode(
        width // 2,
        section.number("temperature", 10000, least=1e-6),
        scale if section.flag("normalize", False) else None,
        section.number("offset", 0, least=-1),
        section.number("eps", 1e-6),
    )
