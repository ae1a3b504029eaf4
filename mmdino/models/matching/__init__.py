"""Matching queries to boxes, batched over layers and images."""

from mmdino.models.matching.assigner import HungarianAssigner
from mmdino.models.matching.policy import LayerwiseMatching, Matched
from mmdino.models.matching.union import UnionMatching

__all__ = ["HungarianAssigner", "LayerwiseMatching", "Matched", "UnionMatching"]
