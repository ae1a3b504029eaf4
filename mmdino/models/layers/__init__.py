"""The transformer's parts. Each is a slot's default, and a base for a part of your own."""

from mmdino.models.layers.conditional_attention import (
    ConditionalCrossAttention,
    ConditionalDecoderLayer,
    ConditionalSelfAttention,
)
from mmdino.models.layers.dab_decoder import DABDecoder
from mmdino.models.layers.deformable_attention import DeformableAttention
from mmdino.models.layers.deformable_decoder import (
    DeformableDecoder,
    DeformableDecoderLayer,
    DINODecoder,
)
from mmdino.models.layers.deformable_encoder import DeformableEncoder, DeformableEncoderLayer
from mmdino.models.layers.dense_attention import DenseAttention, Memory
from mmdino.models.layers.dense_decoder import DenseDecoder, DenseDecoderLayer
from mmdino.models.layers.dense_encoder import DenseEncoder, DenseEncoderLayer
from mmdino.models.layers.distribution import DistributionRefinement
from mmdino.models.layers.feed_forward import MLP, FeedForward
from mmdino.models.layers.hybrid_encoder import HybridEncoder, HybridEncoderLayer
from mmdino.models.layers.positional_encoding import SinePositionalEncoding
from mmdino.models.layers.proposals import Proposals, TopKSelection
from mmdino.models.layers.pyramid import Pyramid
from mmdino.models.layers.realtime_decoder import (
    DFINEDecoder,
    DFINEDecoderLayer,
    RTDETRDecoder,
    RTDETRDecoderLayer,
)
from mmdino.models.layers.refinement import FixedAnchors, Refinement
from mmdino.models.layers.stack import Encoder, Layer, Stack

__all__ = [
    "MLP",
    "ConditionalCrossAttention",
    "ConditionalDecoderLayer",
    "ConditionalSelfAttention",
    "DABDecoder",
    "DFINEDecoder",
    "DFINEDecoderLayer",
    "DINODecoder",
    "DeformableAttention",
    "DeformableDecoder",
    "DeformableDecoderLayer",
    "DeformableEncoder",
    "DeformableEncoderLayer",
    "DenseAttention",
    "DenseDecoder",
    "DenseDecoderLayer",
    "DenseEncoder",
    "DenseEncoderLayer",
    "DistributionRefinement",
    "Encoder",
    "FeedForward",
    "FixedAnchors",
    "HybridEncoder",
    "HybridEncoderLayer",
    "Layer",
    "Memory",
    "Proposals",
    "Pyramid",
    "RTDETRDecoder",
    "RTDETRDecoderLayer",
    "Refinement",
    "SinePositionalEncoding",
    "Stack",
    "TopKSelection",
]
