"""What mmdet's preprocessor and metric keep in private attributes."""

from typing import Any


def swaps_channels(preprocessor: Any) -> bool:
    return bool(preprocessor._channel_conversion)


def normalises(preprocessor: Any) -> bool:
    return bool(preprocessor._enable_normalize)


def truth_of(metric: Any) -> Any:
    """A CocoMetric's index of its annotation file, or None if it has no file."""
    return metric._coco_api


def set_truth(metric: Any, index: Any) -> None:
    metric._coco_api = index
