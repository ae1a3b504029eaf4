"""DINOv2 (arXiv 2304.07193), a plain ViT, with the tensor names of `facebook/dinov2-*`."""

from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmdino.config.options import Count, Whole, checked, path_of, wrong
from mmdino.models.layers.dense_attention import fused_attention
from mmdino.models.layers.linear import Linear
from mmdino.registry import MODELS

NORM_EPS = 1e-6


def _named(**modules: nn.Module) -> Any:
    return nn.ModuleDict(modules)


class Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, NORM_EPS), nn.LayerNorm(width, NORM_EPS)
        projections = {name: Linear(width, width) for name in ("query", "key", "value")}
        output = _named(dense=Linear(width, width))
        self.attention = _named(attention=_named(**projections), output=output)
        self.mlp = _named(fc1=Linear(width, 4 * width), fc2=Linear(4 * width, width))
        self.layer_scale1 = nn.ParameterDict({"lambda1": nn.Parameter(torch.ones(width))})
        self.layer_scale2 = nn.ParameterDict({"lambda1": nn.Parameter(torch.ones(width))})

    def forward(self, x: Tensor) -> Tensor:
        normed = self.norm1(x)
        query, key, value = (
            project(normed).unflatten(2, (self.heads, -1)).transpose(1, 2)
            for project in self.attention.attention.values()
        )
        mixed = fused_attention(query, key, value).transpose(1, 2).flatten(2)
        x = x + self.attention.output.dense(mixed) * self.layer_scale1["lambda1"]
        return x + self.mlp.fc2(F.gelu(self.mlp.fc1(self.norm2(x)))) * self.layer_scale2["lambda1"]


class Embeddings(nn.Module):
    def __init__(self, width: int, patch: int, grid: int) -> None:
        super().__init__()
        self.patch, self.grid = patch, grid
        self.patch_embeddings = _named(projection=nn.Conv2d(3, width, patch, patch))
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embeddings = nn.Parameter(0.02 * torch.randn(1, 1 + grid * grid, width))
        self.register_buffer("mask_token", torch.zeros(1, width))  # of pretraining; unused

    def forward(self, images: Tensor) -> tuple[Tensor, torch.Size]:
        """The class token and the patches, and the patches' rows and columns."""
        # The convolution drops what is left over, so this much padding keeps every pixel.
        cells = self.patch_embeddings.projection(F.pad(images, (0, self.patch - 1) * 2))
        of_class, of_grid = self.position_embeddings.split([1, self.grid**2], 1)
        positions = of_grid.transpose(1, 2).unflatten(2, (self.grid, self.grid))
        cells = cells + F.interpolate(positions, cells.shape[2:], mode="bicubic")
        first = (self.cls_token + of_class).expand(images.shape[0], -1, -1)
        return torch.cat([first, cells.flatten(2).transpose(1, 2)], 1), cells.shape[2:]


@MODELS.register_module()
class DINOv2(BaseModule):
    """(B, 3, height, width) images -> one map, with a cell for each patch.

    Args:
        embed_dims: The width. The defaults are the small model's.
        num_layers: The number of blocks.
        num_heads: Of each block's attention.
        patch_size: The side of a patch, and so the stride of the map.
        pretrain_img_size: The side of the images that the position embeddings were learned on.
        frozen_layers: The first so many blocks are not trained, and then nor are the embeddings.
        init_cfg: mmengine's.
    """

    @checked()
    def __init__(
        self,
        embed_dims: Count = 384,
        num_layers: Count = 12,
        num_heads: Count = 6,
        patch_size: Count = 14,
        pretrain_img_size: Count = 518,
        frozen_layers: Whole = 0,
        init_cfg: Any = None,
    ) -> None:
        super().__init__(init_cfg)
        if pretrain_img_size < patch_size:
            raise wrong(path_of(self), "pretrain_img_size", pretrain_img_size, "a patch or more")
        if embed_dims % num_heads:
            wanted = f"a divisor of embed_dims, {embed_dims}"
            raise wrong(path_of(self), "num_heads", num_heads, wanted)
        self.embeddings = Embeddings(embed_dims, patch_size, pretrain_img_size // patch_size)
        blocks = nn.ModuleList(Block(embed_dims, num_heads) for _ in range(num_layers))
        self.encoder = _named(layer=blocks)
        self.layernorm = nn.LayerNorm(embed_dims, NORM_EPS)
        for module in [self.embeddings, *blocks][: frozen_layers and frozen_layers + 1]:
            module.requires_grad_(False)

    def forward(self, images: Tensor) -> tuple[Tensor]:
        x, shape = self.embeddings(images)
        for block in self.encoder.layer:
            x = block(x)
        return (self.layernorm(x[:, 1:]).transpose(1, 2).unflatten(2, shape),)
