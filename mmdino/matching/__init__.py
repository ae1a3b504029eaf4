"""One-to-one matching of queries to boxes."""

from mmdino.matching.assigner import HungarianAssigner

__all__ = ["HungarianAssigner"]
