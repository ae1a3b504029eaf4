"""The settings of a model that its tensors show, as edits to one of our configs."""

import math

import torch
from mmengine.config import Config

from mmdino.checkpoints.contents import State
from mmdino.errors import InputError
from mmdino.zoo.configs import load
from mmdino.zoo.family import Edits, Family
from mmdino.zoo.renaming import count

RESNET_DEPTHS = {(2, 2): 18, (2, 6): 34, (3, 6): 50, (3, 23): 101, (3, 36): 152}


def _backbone(state: State, levels: int) -> Edits:
    stages = tuple(range(4 - levels, 4))
    if "backbone.patch_embed.projection.weight" in state:
        table = "backbone.stages.{}.blocks.0.attn.w_msa.relative_position_bias_table"
        tables = [state[table.format(stage)] for stage in range(4)]
        swin = {
            "_delete_": True,
            "type": "SwinTransformer",
            "embed_dims": len(state["backbone.patch_embed.projection.weight"]),
            "depths": [count(state, f"backbone.stages.{stage}.blocks") for stage in range(4)],
            "num_heads": [table.shape[1] for table in tables],
            "window_size": (math.isqrt(len(tables[0])) + 1) // 2,
            "drop_path_rate": 0.2,
            "out_indices": stages,
            "with_cp": True,
        }
        return {"backbone": swin}
    stem = state.get("backbone.conv1.weight", ())
    return {"backbone": resnet_edits(state, len(stem), stages)}


def resnet_edits(state: State, width: int, stages: tuple[int, ...]) -> Edits:
    convs = 2 + ("backbone.layer1.0.conv3.weight" in state)
    depth = RESNET_DEPTHS.get((convs, count(state, "backbone.layer3")))
    if depth is None:
        raise InputError("Its backbone is neither a ResNet nor a Swin transformer.")
    return {"depth": depth, "base_channels": width, "out_indices": stages}


def _read_shapes(state: State, heads: int, has_background: bool) -> Edits:
    """The number of attention heads is one thing that no shape shows."""
    inputs = [state[f"neck.convs.{i}.conv.weight"] for i in range(count(state, "neck.convs"))]
    width, levels = len(inputs[0]), len(inputs) + count(state, "neck.extra_convs")
    edits: Edits = _backbone(state, len(inputs)) | {
        "neck.out_channels": width,
        "neck.bias": "neck.convs.0.conv.bias" in state,
        "positional_encoding.num_feats": width // 2,
        "bbox_head.embed_dims": width,
        "bbox_head.num_classes": _class_rows(state) - has_background,
    }
    for stack, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "cross_attn"])):
        edits[f"{stack}.num_layers"] = count(state, f"{stack}.layers")
        hidden = len(state[f"{stack}.layers.0.ffn.layers.0.0.weight"])
        edits[f"{stack}.layer_cfg.ffn_cfg"] = {"embed_dims": width, "feedforward_channels": hidden}
        for attention in attentions:
            options = {"embed_dims": width, "num_heads": heads}
            weights = state.get(f"{stack}.layers.0.{attention}.attention_weights.weight")
            if weights is not None:
                options |= {"num_points": len(weights) // (heads * levels)}
            edits[f"{stack}.layer_cfg.{attention}_cfg"] = options
    if "level_embed" in state and levels != len(inputs) + 1:  # else the backbone implies it
        edits["num_feature_levels"] = levels
    if "query_embedding.weight" in state:
        edits["num_queries"] = len(state["query_embedding.weight"])
    return edits


def config_for(family: Family, state: State, heads: int) -> Config:
    """The family's base config, edited to fit tensors that have our names."""
    config = load(family.config)
    has_background = not config.model.bbox_head.loss_cls.get("use_sigmoid")
    for edits in (_read_shapes(state, heads, has_background), family.read_shapes(state)):
        config.merge_from_dict({f"model.{key}": value for key, value in edits.items()})
    return config


def heads_are_shared(state: State) -> bool:
    layers = count(state, "decoder.layers")
    return layers > 1 and all(
        torch.equal(tensor, state.get(name.replace("_branches.0.", f"_branches.{layer}."), tensor))
        for name, tensor in state.items()
        if "_branches.0." in name
        for layer in range(1, layers)
    )


def _class_rows(state: State) -> int:
    return len(state.get("bbox_head.fc_cls.bias", state.get("bbox_head.cls_branches.0.bias", ())))
