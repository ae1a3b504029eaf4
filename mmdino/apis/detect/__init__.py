"""Detection on a user's own images."""

from mmdino.apis.detect.detector import Detector
from mmdino.apis.detect.results import DetectionResult

__all__ = ["DetectionResult", "Detector"]
