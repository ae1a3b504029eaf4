"""The renamings that families share: the papers' and transformers' tensor names -> mmdet's."""

import re
from collections.abc import Callable, Sequence

import torch
from mmdet.models.backbones.swin import swin_converter

from mmdino.checkpoints.contents import State
from mmdino.errors import InputError

Rules = Sequence[tuple[str, str | Callable[[re.Match[str]], str]]]
LABEL_TABLE = "dn_query_generator.label_embedding.weight"
LAYER = r"((?:en|de)coder\.layers\.\d+\.)"


def rename(state: State, rules: Rules) -> State:
    """Apply each rule in turn to the start of each name. Copies that meet must be equal."""
    renamed: State = {}
    for old, tensor in state.items():
        name = old
        for pattern, replacement in rules:
            name = re.sub(f"^{pattern}", replacement, name)
        if name in renamed and not torch.equal(renamed[name], tensor):
            raise InputError(f"{old} should be a copy of another tensor, but differs from it.")
        renamed[name] = tensor
    return renamed


def _norms(*order: int) -> Rules:
    """`order` has the authors' numbers of a decoder layer's norms, in the order that they run."""
    return [
        (r"(encoder\.layers\.\d+\.)norm(\d)", lambda m: f"{m[1]}norms.{int(m[2]) - 1}"),
        (LAYER + r"norm([123])", lambda m: f"{m[1]}norms.{order.index(int(m[2]))}"),
    ]


COMMON: Rules = [
    (r"backbone\.0\.body\.", "backbone."),
    (r"transformer\.", ""),
    (r"decoder\.(bbox_embed|class_embed)", r"\1"),
    (LAYER + "linear1", r"\1ffn.layers.0.0"),
    (LAYER + "activation", r"\1ffn.layers.0.1"),
    (LAYER + "linear2", r"\1ffn.layers.1"),
    ("label_enc", "dn_query_generator.label_embedding"),
]
PACKED = r"self_attn\.(in_proj|out_proj)"
DENSE: Rules = [
    *COMMON,
    *_norms(1, 2, 3),
    ("input_proj", "neck.convs.0.conv"),
    (r"decoder\.norm", "decoder.post_norm"),
    ("class_embed", "bbox_head.fc_cls"),
]
DETR_QUERIES_AND_BOXES: Rules = [
    (r"query_embed\.", "query_embedding."),
    (r"bbox_embed\.layers\.0", "bbox_head.reg_ffn.layers.0.0"),
    (r"bbox_embed\.layers\.1", "bbox_head.reg_ffn.layers.1"),
    (r"bbox_embed\.layers\.2", "bbox_head.fc_reg"),
]
CONDITIONAL_ATTENTION: Rules = [
    (r"(encoder\.layers\.\d+\.)" + PACKED, r"\1self_attn.attn.\2"),
    (LAYER + "sa_", r"\1self_attn."),
    (LAYER + "ca_", r"\1cross_attn."),
]


def count(state: State, prefix: str) -> int:
    """How many numbered modules stand under `prefix`."""
    return len({m[1] for name in state if (m := re.match(re.escape(prefix) + r"\.(\d+)\.", name))})


def deformable(state: State) -> Rules:
    """For Deformable DETR's code, and that which is built on it."""
    kernels = [v for k, v in state.items() if k.startswith("input_proj.") and v.dim() == 4]
    input_levels = sum(kernel.shape[2] == 1 for kernel in kernels)
    decoder_layers = count(state, "transformer.decoder.layers")

    def neck(match: re.Match[str]) -> str:
        level, part = int(match[1]), "gn" if match[2] == "1" else "conv"
        if level < input_levels:
            return f"neck.convs.{level}.{part}"
        return f"neck.extra_convs.{level - input_levels}.{part}"

    return [
        *COMMON,
        *_norms(2, 1, 3),
        (r"input_proj\.(\d+)\.([01])", neck),
        (LAYER + PACKED, r"\1self_attn.attn.\2"),
        (r"enc_out_(class_embed|bbox_embed)", rf"\1.{decoder_layers}"),
        ("class_embed", "bbox_head.cls_branches"),
        (
            r"bbox_embed\.(\d+)\.layers\.(\d+)",
            lambda m: f"bbox_head.reg_branches.{m[1]}.{2 * int(m[2])}",
        ),
        ("enc_output_norm", "memory_trans_norm"),
        ("enc_output", "memory_trans_fc"),
        ("tgt_embed", "query_embedding"),
        ("refpoint_embed", "anchor_embedding"),
    ]


def with_mmdets_swin(state: State) -> State:
    """A Swin backbone's channels are also reordered, wherever it merges patches."""
    prefix = "backbone.0."
    if f"{prefix}patch_embed.proj.weight" not in state:
        return state
    swin = {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}
    return {k: v for k, v in state.items() if not k.startswith(prefix)} | swin_converter(swin)


def _resnet_part(match: re.Match[str]) -> str:
    stage, block, index, part = match.groups()
    is_conv = part == "convolution"
    if index is None:
        return f"backbone.layer{int(stage) + 1}.{block}.downsample.{0 if is_conv else 1}"
    return f"backbone.layer{int(stage) + 1}.{block}.{'conv' if is_conv else 'bn'}{int(index) + 1}"


TRANSFORMERS: Rules = (
    (r"model\.", ""),
    (r"backbone\.conv_encoder\.model\.", "backbone."),
    (r"backbone\.embedder\.embedder\.convolution", "backbone.conv1"),
    (r"backbone\.embedder\.embedder\.normalization", "backbone.bn1"),
    (
        r"backbone\.encoder\.stages\.(\d+)\.layers\.(\d+)\.(?:layer\.(\d)|shortcut)\.(\w+)",
        _resnet_part,
    ),
    (LAYER + r"fc(\d)", r"\1linear\2"),
    (LAYER + "self_attn_layer_norm", r"\1norm1"),
    (LAYER + "encoder_attn_layer_norm", r"\1norm2"),
    (r"(encoder\.layers\.\d+\.)final_layer_norm", r"\1norm2"),
    (LAYER + "final_layer_norm", r"\1norm3"),
    (LAYER + "encoder_attn", r"\1multihead_attn"),
    (r"decoder\.layernorm", "decoder.norm"),
    (r"(encoder|decoder)\.", r"transformer.\1."),
    ("input_projection", "input_proj"),
    ("query_position_embeddings", "query_embed"),
    ("class_labels_classifier", "class_embed"),
    ("bbox_predictor", "bbox_embed"),
)


def transformers_as_authors(state: State, rules: Rules) -> State:
    """transformers keeps apart the three projections that the authors' attention packs."""
    state = rename(state, rules)
    for name in [name for name in state if ".q_proj." in name]:
        parts = [name.replace(".q_proj.", f".{kind}_proj.") for kind in "qkv"]
        state[name.replace(".q_proj.", ".in_proj_")] = torch.cat([state.pop(p) for p in parts])
    return state
