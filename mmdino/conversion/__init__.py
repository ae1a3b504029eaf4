"""Checkpoints of other code bases -> a config and weights of ours."""

from mmdino.conversion.layouts import convert
from mmdino.conversion.records import Converted

__all__ = ["Converted", "convert"]
