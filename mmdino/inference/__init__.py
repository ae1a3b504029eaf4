"""Detection on a user's own images."""

from mmdino.inference.detector import Detector
from mmdino.inference.results import Found

__all__ = ["Detector", "Found"]
