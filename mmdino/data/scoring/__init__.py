"""COCO's evaluation, detection by detection, on plain arrays.

hotcoco gives its matches only as Python lists, one for each image and class, which is too slow for
a million detections. So it supplies the IoUs, and the matching is done here.

Letters in shapes: I images, G true boxes, D detections, T IoU thresholds, C classes.
"""

from mmdino.data.scoring.average_precision import Ranking, mean_ap
from mmdino.data.scoring.matching import IOU_THRS, Matches, detection_limits, match, overlaps
from mmdino.data.scoring.records import Detections, Split, Truth

__all__ = [
    "IOU_THRS",
    "Detections",
    "Matches",
    "Ranking",
    "Split",
    "Truth",
    "detection_limits",
    "match",
    "mean_ap",
    "overlaps",
]
