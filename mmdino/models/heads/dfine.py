"""D-FINE's head."""

from typing import Any

import torch
from torch import Tensor, nn

from mmdino.config.options import Count, checked, path_of, wrong
from mmdino.errors import InputError
from mmdino.models.heads.deformable import DINOHead
from mmdino.models.layers.feed_forward import MLP
from mmdino.records import BIN_LOGITS, BOXES, COARSE_LOGITS, Decoded, Predictions
from mmdino.registry import MODELS


@MODELS.register_module()
class DFINEHead(DINOHead):
    """Each layer's box MLP gives the logits of its edges, and their sharpness adds to its scores.

    After the layers' MLPs, `reg_branches` has one for the coarse box and one for the proposals.

    Args:
        quality_bins: How many of an edge's likeliest bins show its sharpness.
        quality_channels: The hidden width of the MLP that scores it.
        reg_max: The bins of an edge, less one. The detector supplies it.
        head: DINOHead's arguments.
    """

    other_parts = ("reg_branches", "quality_branches")

    @checked()
    def __init__(
        self, quality_bins: Count = 4, quality_channels: Count = 64, reg_max: int = 32, **head: Any
    ) -> None:
        super().__init__(**head)
        if self.shared:
            raise wrong(path_of(self), "share_pred_layer", True, "False in D-FINE")
        if quality_bins > reg_max:
            raise wrong(path_of(self), "quality_bins", quality_bins, f"at most reg_max, {reg_max}")
        layers, self.quality_bins = range(self.decoder_layers), quality_bins
        sizes = [4 * (reg_max + 1) for _ in layers] + [4, 4]
        self.reg_branches = nn.ModuleList(map(self.box_mlp, sizes))
        widths = 4 * (quality_bins + 1), quality_channels, 1
        self.quality_branches: Any = nn.ModuleList(
            MLP(*widths, activation=self.mlp_activation) for _ in layers
        )
        branch: Any
        for branch in self.quality_branches:
            for parameter in branch.layers[-1].parameters():
                nn.init.zeros_(parameter)

    def _sharpness(self, bin_logits: Tensor) -> Tensor:
        best = bin_logits.unflatten(-1, (4, -1)).softmax(-1).topk(self.quality_bins).values
        return torch.cat([best, best.mean(-1, keepdim=True)], -1).flatten(-2)

    def predict_layers(self, decoded: Decoded) -> Predictions:
        if BIN_LOGITS not in decoded.extras:
            raise InputError("DFINEHead needs a decoder with a DistributionRefinement.")
        logits = self.each_layer(self.cls_branches, decoded.hidden)
        sharpness = self._sharpness(decoded.extras[BIN_LOGITS])
        scored = logits + self.each_layer(self.quality_branches, sharpness)
        return Predictions(scored, decoded.extras[BOXES], {COARSE_LOGITS: logits})
