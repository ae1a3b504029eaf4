"""The tensor names of RT-DETR, D-FINE and DEIM: transformers' -> the authors' -> ours."""

import re

from mmdino.checkpoints.contents import State
from mmdino.models.backbones.resnet_vd import mmdets_name
from mmdino.zoo.renaming import LAYER, PACKED, Rules, count

GELAN_PARTS = {
    "conv1": "cv1",
    "csp_rep1": "cv2.0",
    "conv2": "cv2.1",
    "csp_rep2": "cv3.0",
    "conv3": "cv3.1",
    "conv4": "cv4",
}
_STAGE = r"backbone\.encoder\.stages\.(\d+)\."
_ANY_LAYER = r"((?:encoder\.encoder\.0|decoder\.decoder)\.layers\.\d+\.)"

# Files have transformers' older names, and its models in memory the newer ones.
FROM_TRANSFORMERS: Rules = [
    (r"(class_embed|bbox_embed)\.", r"decoder.\1."),
    (r"model\.", ""),
    (r"backbone\.model\.", "backbone."),
    (r"backbone\.embedder\.stem", "backbone.stem.stem"),
    (r"backbone\.embedder\.embedder\.(\d)", lambda m: f"backbone.conv1.conv1_{int(m[1]) + 1}"),
    (
        _STAGE + r"layers\.(\d+)\.layer\.(\d)",
        lambda m: f"backbone.res_layers.{m[1]}.blocks.{m[2]}.branch2{'abc'[int(m[3])]}",
    ),
    (_STAGE + r"layers\.(\d+)\.shortcut(?:\.1)?", r"backbone.res_layers.\1.blocks.\2.short"),
    (_STAGE, r"backbone.stages.\1."),
    (r"(backbone\..*)\.convolution\.", r"\1.conv."),
    (r"(backbone\..*)\.normalization\.", r"\1.norm."),
    (r"decoder\.(layers|lqe_layers)\.", r"decoder.decoder.\1."),
    (r"decoder\.class_embed", "decoder.dec_score_head"),
    (r"decoder\.bbox_embed", "decoder.dec_bbox_head"),
    (r"(encoder|decoder)_input_proj", r"\1.input_proj"),
    (r"(enc_output|enc_score_head|enc_bbox_head|denoising_class_embed)", r"decoder.\1"),
    (r"encoder\.aifi\.", "encoder.encoder."),
    (_ANY_LAYER + r"self_attn\.o_proj", r"\1self_attn.out_proj"),
    (_ANY_LAYER + r"mlp\.layers\.(\d)", lambda m: f"{m[1]}linear{int(m[2]) + 1}"),
    (_ANY_LAYER + r"(?:mlp\.)?fc(\d)", r"\1linear\2"),
    (_ANY_LAYER + "self_attn_layer_norm", r"\1norm1"),
    (_ANY_LAYER + "encoder_attn_layer_norm", r"\1norm2"),
    (r"(encoder\..*)final_layer_norm", r"\1norm2"),
    (_ANY_LAYER + "final_layer_norm", r"\1norm3"),
    (_ANY_LAYER + "encoder_attn", r"\1cross_attn"),
    (r"(.*)\.n_points_scale", r"\1.num_points_scale"),
]
GELAN_FROM_TRANSFORMERS: Rules = [
    (r"(encoder\.(?:fpn|pan)_blocks\.\d+\.)(\w+)", lambda m: m[1] + GELAN_PARTS.get(m[2], m[2])),
    (r"(encoder\.downsample_convs\.\d+\.)conv(\d)", r"\g<1>0.cv\2"),
]


def from_authors(state: State) -> Rules:
    """After the layers' own, the head's branches are D-FINE's coarse box and the proposals'."""
    layers = count(state, "decoder.decoder.layers")
    has_coarse = "decoder.pre_bbox_head.layers.0.weight" in state

    def box_mlp(match: re.Match[str]) -> str:
        return f"bbox_head.reg_branches.{match[1]}.{2 * int(match[2])}"

    return [
        (r"backbone\.(.*)", lambda m: f"backbone.{mmdets_name(m[1])}"),
        (r"decoder\.decoder\.", "decoder."),
        (r"encoder\.encoder\.0\.", "encoder."),
        (
            r"((?:en|de)coder\.input_proj\.\d+)\.([01])",
            lambda m: f"{m[1]}.{'bn' if m[2] == '1' else 'conv'}",
        ),
        (r"encoder\.input_proj", "neck.convs"),
        (r"decoder\.input_proj", "encoder.output_convs"),
        (r"(encoder\.downsample_convs\.\d+)\.0\.cv(\d)", lambda m: f"{m[1]}.{int(m[2]) - 1}"),
        (r"((?:backbone|neck|encoder)\..*)\.norm\.", r"\1.bn."),
        (LAYER + PACKED, r"\1self_attn.attn.\2"),
        (LAYER + "linear1", r"\1ffn.layers.0.0"),
        (LAYER + "linear2", r"\1ffn.layers.1"),
        (LAYER + r"gateway\.norm", r"\1norm2"),
        (LAYER + r"gateway\.gate", r"\1gate"),
        (LAYER + r"norm(\d)", lambda m: f"{m[1]}norms.{int(m[2]) - 1}"),
        (r"decoder\.enc_output\.(?:proj|0)", "memory_trans_fc"),
        (r"decoder\.enc_output\.(?:norm|1)", "memory_trans_norm"),
        (r"decoder\.denoising_class_embed", "dn_query_generator.label_embedding"),
        (r"decoder\.enc_score_head", f"decoder.dec_score_head.{layers}"),
        (r"decoder\.pre_bbox_head", f"decoder.dec_bbox_head.{layers}"),
        (r"decoder\.enc_bbox_head", f"decoder.dec_bbox_head.{layers + has_coarse}"),
        (r"decoder\.dec_score_head", "bbox_head.cls_branches"),
        (r"decoder\.dec_bbox_head\.(\d+)\.layers\.(\d+)", box_mlp),
        (r"decoder\.lqe_layers\.(\d+)\.reg_conf", r"bbox_head.quality_branches.\1"),
    ]
