"""The typed settings that layers are built from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from torch import nn


@dataclass(frozen=True)
class DenseOptions:
    width: int
    heads: int
    weight_dropout: float
    output_dropout: float


@dataclass(frozen=True)
class DeformableOptions:
    width: int
    heads: int
    levels: int
    points: int
    value_width: int
    dropout: float


@dataclass(frozen=True)
class ConditionalOptions:
    scale: Literal["cond_elewise", "cond_scalar", "fix_elewise"]  # of the code of anchors' centres
    modulated: bool  # by anchors' sizes
    keep_query_positions: bool  # in cross-attention after the first layer
    initial_focus: float  # how sharply untrained queries attend to their anchors; 0: at random


@dataclass(frozen=True)
class FeedForwardOptions:
    hidden_width: int
    depth: int  # linear layers
    dropout: float
    activation: Callable[[], nn.Module]


SelfAttention = TypeVar("SelfAttention", DenseOptions, DeformableOptions)
CrossAttention = TypeVar("CrossAttention", DenseOptions, DeformableOptions)


@dataclass(frozen=True)
class StackOptions:
    layers: int
    checkpointed_layers: int  # the first so many are run again in the backward pass
    feed_forward: FeedForwardOptions
    norm: Callable[[], nn.Module]


@dataclass(frozen=True)
class EncoderOptions(Generic[SelfAttention]):
    stack: StackOptions
    attention: SelfAttention


@dataclass(frozen=True)
class DecoderOptions(Generic[CrossAttention]):
    stack: StackOptions
    self_attention: DenseOptions
    cross_attention: CrossAttention
