"""Checkpoints of other code bases -> a config and weights of ours."""

from mmdino.apis.convert.layouts import convert
from mmdino.apis.convert.records import Converted

__all__ = ["Converted", "convert"]
