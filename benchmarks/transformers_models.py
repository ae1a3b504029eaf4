"""transformers' D-FINE and RT-DETR at the published sizes, with random weights.

They are the baseline of realtime.py, and the oracle of the tests.
"""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from mmdino.models.backbones.hgnet import SIZES

transformers: Any = import_module("transformers")  # its configs take more than they declare

# Backbone, encoder width and its MLP's, expansion, depth, decoder layers.
DFINE = {
    "n": ("B0", 128, 512, 0.34, 0.5, 3),
    "s": ("B0", 256, 1024, 0.5, 0.34, 3),
    "m": ("B2", 256, 1024, 1.0, 0.67, 4),
    "l": ("B4", 256, 1024, 1.0, 1.0, 6),
    "x": ("B5", 384, 2048, 1.0, 1.0, 6),
}


def _dfine(size: str, **settings: Any) -> Any:
    arch, width, hidden, expansion, depth, layers = DFINE[size]
    sizes, levels = SIZES[arch], 2 if size == "n" else 3
    backbone = transformers.HGNetV2Config(
        hidden_sizes=list(sizes.outputs),
        stem_channels=[3, *sizes.stem],
        stage_in_channels=[sizes.stem[1], *sizes.outputs[:3]],
        stage_mid_channels=list(sizes.inner),
        stage_out_channels=list(sizes.outputs),
        stage_num_blocks=list(sizes.blocks),
        stage_numb_of_layers=[sizes.units] * 4,
        use_learnable_affine_block=sizes.affine,
        out_indices=[2, 3, 4][-levels:],
    )
    return transformers.DFineConfig(
        backbone_config=backbone,
        encoder_in_channels=list(sizes.outputs[-levels:]),
        feat_strides=[8, 16, 32][-levels:],
        encode_proj_layers=[levels - 1],
        num_feature_levels=levels,
        encoder_hidden_dim=width,
        encoder_ffn_dim=hidden,
        hidden_expansion=expansion,
        depth_mult=depth,
        d_model=min(width, 256),
        decoder_ffn_dim=min(hidden, 1024),
        decoder_in_channels=[width] * levels,
        decoder_layers=layers,
        decoder_n_points=[6, 6] if size == "n" else [3, 6, 3],
        reg_scale=8.0 if size == "x" else 4.0,
        **settings,
    )


def _rtdetr(kind: Any, depth: int, **settings: Any) -> Any:
    if depth == 50:
        return kind(**settings)
    widths = [64, 128, 256, 512]
    backbone = transformers.RTDetrResNetConfig(
        hidden_sizes=widths, depths=[2] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    own = dict(encoder_in_channels=widths[1:], hidden_expansion=0.5, decoder_layers=3)
    return kind(backbone_config=backbone, **own, **settings)


@torch.no_grad()
def transformers_model(name: str, **settings: Any) -> Any:
    """`name` is as `dfine-s`, `rtdetr-r18` or `rtdetrv2-r50`. The model is in eval mode."""
    family, size = name.split("-")
    settings = dict(num_labels=80, freeze_backbone_batch_norms=size in ("l", "x", "r50")) | settings
    if family == "dfine":
        config = _dfine(size, **settings)
    else:
        kind = transformers.RTDetrConfig if family == "rtdetr" else transformers.RTDetrV2Config
        config = _rtdetr(kind, int(size[1:]), **settings)
    torch.manual_seed(0)
    model = transformers.AutoModelForObjectDetection.from_config(config)
    _enliven(model)
    return model.eval()


def _enliven(model: Any) -> None:
    """Fresh layers are zero or tiny, so that all cells would tie and mistakes would hide."""
    for name, tensor in model.state_dict().items():
        if not tensor.is_floating_point() or name.endswith(("reg_scale", ".up", "points_scale")):
            continue
        if tensor.dim() > 1:
            last_of_box = "bbox" in name and "layers.2" in name
            tensor.normal_(std=(0.3 if last_of_box else 1) * tensor[0].numel() ** -0.5)
        else:
            tensor.add_(torch.randn_like(tensor) * 0.1)
    model.model.denoising_class_embed.weight[-1] = 0
    # Statistics that fit the maps keep the deep ones from fading or blowing up.
    norms = [m for m in model.modules() if hasattr(m, "running_var")]

    def fit(norm: Any, inputs: Any) -> None:
        norm.running_mean.copy_(inputs[0].mean((0, 2, 3)))
        norm.running_var.copy_(inputs[0].var((0, 2, 3)) + 0.01)

    hooks = [norm.register_forward_pre_hook(fit) for norm in norms]
    model.eval()(blotches(1, 288, 288))
    for hook in hooks:
        hook.remove()


def blotches(images: int, height: int, width: int) -> Tensor:
    """From 0 to 1."""
    generator = torch.Generator().manual_seed(height)
    layers = (torch.rand(images, 3, cells, cells, generator=generator) for cells in (4, 12, 50))
    return torch.stack([nn.functional.interpolate(x, (height, width)) for x in layers]).mean(0)
