"""What the deformable detectors share: all but their queries."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdino.detectors import stock_config
from mmdino.detectors.base import SetDetector
from mmdino.errors import InputError
from mmdino.heads import DINOHead
from mmdino.layers.anchor_decoder import Refinement
from mmdino.layers.deformable_decoder import DeformableDecoder
from mmdino.layers.deformable_encoder import DeformableEncoder
from mmdino.layers.pyramid import Pyramid
from mmdino.records import Outputs, Predictions, Queries, Targets
from mmdino.section import Section


class DeformableDetector(SetDetector):
    bbox_head: DINOHead
    dn_query_generator: nn.Module | None

    def __init__(
        self,
        model: Section,
        *,
        look_forward_twice: bool,
        final_norm: bool,
        scale_positions: bool,
        scores_proposals: bool,
        first_size_bias: float,
    ) -> None:
        super().__init__(model, multi_scale=True)
        model.choice("with_box_refine", True)
        self.num_feature_levels = self.neck_plan.levels
        read_attention = partial(stock_config.read_deformable, levels=self.num_feature_levels)
        encoder = stock_config.read_encoder(model.child("encoder"), read_attention)
        self.embed_dims = width = encoder.attention.width
        section = model.child("decoder")
        section.choice("post_norm_cfg", None)
        decoder = stock_config.read_decoder(section, width, read_attention)
        eps = section.number("logit_eps", 1e-3, least=1e-12, most=0.5)

        self.bbox_head = stock_config.read_head(
            model,
            DINOHead,
            width,
            decoder_layers=decoder.stack.layers,
            scores_proposals=scores_proposals,
            first_size_bias=first_size_bias,
        )
        self.positional_encoding = stock_config.read_image_code(model, width)
        self.encoder = DeformableEncoder(encoder)
        refinement = Refinement(eps, look_forward_twice)
        self.decoder = DeformableDecoder(decoder, refinement, final_norm, scale_positions)
        self.level_embed = nn.Parameter(torch.randn(self.num_feature_levels, width))

    def make_queries(self, memory: Pyramid, scored: bool) -> tuple[Queries, Predictions | None]:
        """The matching queries and, if `scored`, any predictions that the encoder made for them."""
        raise NotImplementedError

    def select_levels(self, maps: Sequence[Tensor]) -> Sequence[Tensor]:
        if len(maps) != self.num_feature_levels:
            raise InputError(
                f"The transformer has {self.num_feature_levels} levels, but the neck gives "
                f"{len(maps)}. Set model.num_feature_levels to match."
            )
        return maps

    def transform(self, pyramid: Pyramid, targets: Targets | None, all_layers: bool) -> Outputs:
        positions = self.positional_encoding(pyramid) + F.embedding(
            pyramid.levels, self.level_embed
        )
        memory = self.encoder(pyramid, positions)
        queries, proposals = self.make_queries(memory, scored=all_layers)
        if targets is not None and self.dn_query_generator is not None:
            queries = self.dn_query_generator(queries, targets)
        decoded = self.decoder(queries, memory, self.bbox_head.regress, all_layers)
        return Outputs(self.bbox_head(decoded), proposals, queries.denoising)
