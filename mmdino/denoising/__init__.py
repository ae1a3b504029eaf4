"""Noised copies of the ground truth, as extra queries that the decoder learns to repair."""

from mmdino.denoising.generators import (
    CdnQueryGenerator,
    DenoisingGenerator,
    DnQueryGenerator,
    RTDETRQueryGenerator,
)

__all__ = ["CdnQueryGenerator", "DenoisingGenerator", "DnQueryGenerator", "RTDETRQueryGenerator"]
