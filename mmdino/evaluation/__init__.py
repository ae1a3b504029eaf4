"""Metrics for the stock runner."""

from mmdino.evaluation.coco import CocoMetric

__all__ = ["CocoMetric"]
